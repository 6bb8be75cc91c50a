//! Makes a closed interval ready for the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::profile::{Profile, Text};
use crate::store::key;

/// The labels that every sample gets: the host's name, then the user's, which may replace any.
pub struct Labels(BTreeMap<Text, Text>);

impl Labels {
    pub fn new(own: BTreeMap<String, String>) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let labels = [(key::HOST.to_owned(), host)].into_iter().chain(own);
        Self(labels.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// An empty value removes a label.
    pub fn apply(&self, profile: &mut Profile) {
        for thread in &mut profile.threads {
            let labels = &mut Arc::make_mut(&mut thread.process).labels;
            labels.extend(self.0.clone());
            labels.retain(|_, value| !value.is_empty());
        }
    }
}
