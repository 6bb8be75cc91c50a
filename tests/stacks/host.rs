//! `--all`, which runs only in a guest of `cargo xtask vm`.
