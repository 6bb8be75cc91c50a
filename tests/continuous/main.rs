//! Continuous profiling, end to end.
