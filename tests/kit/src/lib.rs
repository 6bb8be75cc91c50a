//! What the tests and the chores share.
