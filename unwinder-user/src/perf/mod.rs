//! Runs perf beside a capture.
