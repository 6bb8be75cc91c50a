//! Two profiles in one tree, each as a thread, for showing them against each other.

use std::sync::Arc;

use super::{Header, Process, Profile, Sample, Thread, ThreadId, matching, share};

/// How many standard errors a change must span before it counts as more than noise.
const NOISE: f64 = 3.0;

pub struct Pair {
    /// Thread 0 has the first profile's samples, and thread 1 the second's.
    pub both: Profile,
    pub headers: [Header; 2],
}

impl Pair {
    /// Each side is named by its title.
    pub fn new(mut first: Profile, mut second: Profile) -> Self {
        matching::unify(&mut first, &mut second);
        let headers = [first.header.clone(), second.header.clone()];
        let sides = [(first, 1), (second, 2)].map(|(profile, tid)| {
            let name = profile.header.title.as_str().into();
            let process = Arc::new(Process { name, ..Process::default() });
            let only = |sample: &Sample| Sample { thread: ThreadId(0), time: 0, ..*sample };
            Profile {
                threads: vec![Thread { process, tid, name: "".into() }],
                samples: profile.samples.iter().map(only).collect(),
                header: Header::default(),
                sources: Default::default(),
                ..profile
            }
        });
        let mut both = Profile::merge(sides);
        both.header.title = format!("{} against {}", headers[0].title, headers[1].title);
        Self { both, headers }
    }

    /// The two sides of `both`, or of a view of it, with the same frames and stacks.
    pub fn split(both: &Profile) -> [Profile; 2] {
        [0, 1].map(|side| {
            let mut profile = both.clone();
            profile.samples.retain(|sample| sample.thread == ThreadId(side));
            profile
        })
    }
}

/// Some of the samples of each of two profiles.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub counts: [u64; 2],
    pub totals: [u64; 2],
}

impl Change {
    pub fn shares(&self) -> [f64; 2] {
        [0, 1].map(|side| share(self.counts[side], self.totals[side]))
    }

    /// The second share less the first.
    pub fn difference(&self) -> f64 {
        self.shares()[1] - self.shares()[0]
    }

    /// Of the difference, if both profiles were drawn from the same program.
    pub fn standard_error(&self) -> f64 {
        let pooled = share(self.counts[0] + self.counts[1], self.totals[0] + self.totals[1]);
        let inverse_sizes: f64 = self.totals.iter().map(|&total| 1.0 / total.max(1) as f64).sum();
        (pooled * (1.0 - pooled) * inverse_sizes).sqrt()
    }

    pub fn is_noise(&self) -> bool {
        self.difference().abs() <= NOISE * self.standard_error()
    }
}
