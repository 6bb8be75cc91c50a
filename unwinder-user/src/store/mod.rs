//! Local history.
