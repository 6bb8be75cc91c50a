//! The web view of a store.
