//! Everything that has been seen, kept so that adding to it stays cheap.

use crate::profile::Profile;

/// Oldest first, each with the number of intervals that it holds. Only parts of equal number are
/// merged, so an interval is copied a logarithmic number of times.
#[derive(Default)]
pub struct History(Vec<(u32, Profile)>);

impl History {
    pub fn add(&mut self, mut profile: Profile) {
        let mut intervals = 1;
        while let Some((_, older)) = self.0.pop_if(|(own, _)| *own == intervals) {
            profile = Profile::merge([older, profile]);
            intervals *= 2;
        }
        self.0.push((intervals, profile));
    }

    pub fn parts(&self) -> impl Iterator<Item = &Profile> {
        self.0.iter().map(|(_, profile)| profile)
    }
}
