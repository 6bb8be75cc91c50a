//! `top`, `dump` and `doctor`, end to end.
