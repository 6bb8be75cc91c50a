//! What changed between two profiles, function by function.

use super::{Change, Frame, Pair, Profile, ViewOptions};

pub struct Diff {
    /// Before and after, with the same frames and stacks.
    pub sides: [Profile; 2],
    /// Changes beyond noise first, then by the change of self time.
    pub functions: Vec<FunctionChange>,
}

pub struct FunctionChange {
    pub frame: Frame,
    pub own: Change,
    pub total: Change,
}

impl FunctionChange {
    pub fn is_noise(&self) -> bool {
        self.own.is_noise() && self.total.is_noise()
    }
}

impl Diff {
    pub fn new(pair: &Pair, options: &ViewOptions) -> Self {
        let both = pair.both.view(options);
        let sides = Pair::split(&both);
        let totals = sides.each_ref().map(Profile::sample_count);
        let [before, after] =
            sides.each_ref().map(|side| side.times_by(both.frames.len(), |frame| frame.0 as usize));
        let mut functions: Vec<_> = (both.frames.into_iter().zip(before).zip(after))
            .map(|((frame, before), after)| FunctionChange {
                frame,
                own: Change { counts: [before.own, after.own], totals },
                total: Change { counts: [before.total, after.total], totals },
            })
            .collect();
        functions.sort_by(|a, b| {
            let size = |change: &Change| change.difference().abs();
            (a.is_noise().cmp(&b.is_noise()))
                .then(size(&b.own).total_cmp(&size(&a.own)))
                .then(size(&b.total).total_cmp(&size(&a.total)))
        });
        Self { sides, functions }
    }
}
