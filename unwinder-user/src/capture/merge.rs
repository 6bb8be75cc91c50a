//! Puts each run of Python frames under the native frame that evaluates it.
//!
//! A run's marker lies inside that frame, so the place follows from addresses alone: no symbol is
//! needed, and a frame that is half entered or half left cannot shift the others.

use std::ops::Range;

use unwinder_common::Stop;

use crate::profile::FrameId;

/// What a native frame is to the merge.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Other,
    /// In the interpreter's file.
    Interpreter,
    /// Known by its symbol to be the eval loop. A split part may be only `Interpreter`.
    Eval,
    /// In the greenlet module.
    Greenlet,
    /// Known by its symbol to be a greenlet's outermost frame.
    GreenletStart,
    CLibrary,
}

#[derive(Clone, Copy, Debug)]
pub struct Native {
    pub frame: FrameId,
    pub stack_pointer: u64,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub marker: Option<u64>,
    /// In [`Walks::python`].
    pub frames: Range<usize>,
}

/// The two walks of one sample. All lists are leaf first.
#[derive(Default)]
pub struct Walks {
    pub native: Vec<Native>,
    pub python: Vec<FrameId>,
    pub runs: Vec<Run>,
    /// For each run, the index of the native frame that evaluates it, if that was reached.
    places: Vec<Option<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Root {
    Thread,
    Greenlet,
    Incomplete(Stop),
}

#[derive(Clone, Copy, Debug)]
pub struct Stops {
    pub native: Stop,
    /// `None` if the process has no interpreter that can be read.
    pub python: Option<Stop>,
}

impl Walks {
    /// Appends the merged frames to `stack`, root first, and says what stands before them.
    pub fn merge(&mut self, stops: Stops, stack: &mut Vec<FrameId>) -> Root {
        let is_whole = stops.native == Stop::Root;
        // The child of `posix_spawn` has its parent's thread state, but a stack of its own.
        if is_whole && self.native.iter().all(|frame| frame.role == Role::CLibrary) {
            self.runs.clear();
        }
        let has_markers = self.runs.iter().any(|run| run.marker.is_some());
        let mut fits = if has_markers {
            self.place_by_address(is_whole)
        } else {
            self.place_by_count(is_whole)
        };
        let outermost = self.places.iter().flatten().max().copied();
        let all_placed = self.places.iter().all(Option::is_some);
        let greenlet = self.greenlet_root(outermost).filter(|_| all_placed);
        self.native.truncate(greenlet.unwrap_or(usize::MAX));
        fits &= stops.python.is_none() || self.every_eval_has_its_run();
        self.interleave(stack);
        let python = stops.python.filter(|stop| match stop {
            Stop::Root => false,
            Stop::PythonNotReady => !fits || !is_whole,
            // A greenlet adds a cframe of its own, which looks like a half-made link.
            Stop::PythonChanging => {
                greenlet.is_none() || self.runs.last().is_some_and(|run| run.marker.is_none())
            }
            _ => true,
        });
        // Without frame pointers in the C library, the walk cannot go past its start routines.
        let is_at_entry = stops.native == Stop::NoFramePointer
            && outermost.is_some()
            && all_placed
            && self.native.last().is_some_and(|last| last.role == Role::CLibrary);
        match python {
            Some(stop) => Root::Incomplete(stop),
            None if !(is_whole || is_at_entry || greenlet.is_some()) => {
                Root::Incomplete(stops.native)
            }
            None if !fits => Root::Incomplete(Stop::Merge),
            None if greenlet.is_some() => Root::Greenlet,
            None => Root::Thread,
        }
    }

    fn place_by_address(&mut self, is_whole: bool) -> bool {
        // A thread that has entered several interpreters has a chain of runs in each.
        if !self.runs.is_sorted_by_key(|run| run.marker.unwrap_or(u64::MAX)) {
            self.runs.sort_by_key(|run| run.marker.unwrap_or(u64::MAX));
        }
        self.places.clear();
        let (mut next, mut fits) = (0, true);
        for run in &self.runs {
            let rest = &self.native[next..];
            let place = match run.marker {
                Some(marker) => rest.windows(2).position(|pair| {
                    (pair[0].stack_pointer..pair[1].stack_pointer).contains(&marker)
                }),
                None => rest.iter().position(|frame| frame.role == Role::Eval),
            };
            let place = place.map(|place| next + place);
            fits &= match place {
                Some(place) => matches!(self.native[place].role, Role::Eval | Role::Interpreter),
                None => !is_whole,
            };
            next = place.map_or(self.native.len(), |place| place + 1);
            self.places.push(place);
        }
        fits
    }

    /// Before 3.10, each Python frame has an eval frame of its own, and nothing else to go by.
    fn place_by_count(&mut self, is_whole: bool) -> bool {
        let end = self.greenlet_root(self.evals().next()).unwrap_or(usize::MAX);
        let evals: Vec<_> = self.evals().take_while(|eval| *eval < end).collect();
        // The innermost eval frame may not have linked its Python frame yet, or no longer.
        let spare =
            usize::from((is_whole || end != usize::MAX) && evals.len() == self.runs.len() + 1);
        self.places.clear();
        self.places.extend((0..self.runs.len()).map(|run| evals.get(run + spare).copied()));
        !is_whole || evals.len() >= self.runs.len()
    }

    fn evals(&self) -> impl Iterator<Item = usize> {
        self.native
            .iter()
            .enumerate()
            .filter(|(_, frame)| frame.role == Role::Eval)
            .map(|(index, _)| index)
    }

    /// Beyond the frame that started a greenlet lies what is left of another one's stack.
    fn greenlet_root(&self, outermost_python: Option<usize>) -> Option<usize> {
        let start = outermost_python.map_or(0, |place| place + 1);
        // Without Python frames below it, any other frame of the module may be the greenlet's own.
        let is_root = |frame: &Native| match frame.role {
            Role::Greenlet => outermost_python.is_some(),
            role => role == Role::GreenletStart,
        };
        self.native.iter().skip(start).position(is_root).map(|at| start + at)
    }

    /// An eval frame without a run means that Python frames are missing.
    fn every_eval_has_its_run(&self) -> bool {
        let innermost_run = self.places.first().copied().flatten();
        let mut places = self.places.iter().flatten().copied().peekable();
        self.evals().enumerate().all(|(number, eval)| {
            while places.next_if(|place| *place < eval).is_some() {}
            let is_changing = number == 0 && innermost_run.is_some_and(|place| eval < place);
            places.peek() == Some(&eval) || is_changing
        })
    }

    fn interleave(&self, stack: &mut Vec<FrameId>) {
        let mut end = self.native.len();
        let natives =
            |range: Range<usize>| self.native[range].iter().rev().map(|native| native.frame);
        for (run, place) in self.runs.iter().zip(&self.places).rev() {
            if let Some(place) = *place {
                stack.extend(natives(place..end));
                end = place;
            }
            stack.extend(self.python[run.frames.clone()].iter().rev());
        }
        stack.extend(natives(0..end));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `native` is leaf first, a letter a frame, each 100 bytes high: `E` the eval loop, `I` other
    /// code of the interpreter, `G` greenlet, `B` its start, `C` the C library. Each letter of a run
    /// is a Python frame, leaf first.
    fn merged(native: &str, runs: &[(Option<u64>, &str)], native_stop: Stop) -> (Root, String) {
        let id = |letter: char| FrameId(letter.into());
        let mut walks = Walks::default();
        for (index, letter) in native.chars().enumerate() {
            let roles = [
                ('E', Role::Eval),
                ('I', Role::Interpreter),
                ('G', Role::Greenlet),
                ('B', Role::GreenletStart),
                ('C', Role::CLibrary),
            ];
            let role =
                roles.iter().find(|(own, _)| *own == letter).map_or(Role::Other, |(_, role)| *role);
            walks.native.push(Native {
                frame: id(letter),
                stack_pointer: 100 * index as u64,
                role,
            });
        }
        for (marker, frames) in runs {
            let start = walks.python.len();
            walks.python.extend(frames.chars().map(id));
            walks.runs.push(Run { marker: *marker, frames: start..walks.python.len() });
        }
        let mut stack = Vec::new();
        let root = walks.merge(Stops { native: native_stop, python: Some(Stop::Root) }, &mut stack);
        (root, stack.iter().map(|frame| frame.0 as u8 as char).collect())
    }

    #[test]
    fn runs_follow_the_frames_that_hold_their_markers_with_or_without_a_symbol() {
        let runs = [(Some(150), "dc"), (Some(310), "ba")];
        assert_eq!(merged("XIQES", &runs, Stop::Root), (Root::Thread, "SEabQIcdX".into()));
    }

    #[test]
    fn an_eval_frame_that_is_being_entered_shifts_nothing() {
        assert_eq!(
            merged("EQES", &[(Some(250), "ba")], Stop::Root),
            (Root::Thread, "SEabQE".into())
        );
    }

    #[test]
    fn a_native_failure_keeps_the_whole_python_stack() {
        let stop = Stop::NoUnwindInfo;
        assert_eq!(
            merged("X", &[(Some(150), "c"), (Some(350), "ba")], stop),
            (Root::Incomplete(stop), "abcX".into())
        );
    }

    #[test]
    fn what_does_not_fit_is_marked() {
        let marked = Root::Incomplete(Stop::Merge);
        assert_eq!(merged("XES", &[(Some(9000), "a")], Stop::Root), (marked, "aSEX".into()));
        assert_eq!(merged("XQI", &[(Some(150), "a")], Stop::Root).0, marked);
        assert_eq!(merged("EQES", &[(Some(50), "a")], Stop::Root).0, marked);
        assert_eq!(merged("ES", &[], Stop::Root).0, marked);
        assert_eq!(merged("ES", &[(None, "b"), (None, "a")], Stop::Root).0, marked);
    }

    #[test]
    fn a_whole_stack_inside_the_c_library_has_no_python_frames() {
        assert_eq!(merged("CC", &[(Some(9000), "a")], Stop::Root), (Root::Thread, "CC".into()));
    }

    #[test]
    fn versions_without_markers_pair_frames_from_the_root() {
        assert_eq!(
            merged("EQEQES", &[(None, "b"), (None, "a")], Stop::Root),
            (Root::Thread, "SEaQEbQE".into())
        );
    }

    #[test]
    fn a_greenlet_without_python_frames_keeps_the_modules_own() {
        for stop in [Stop::Root, Stop::BadReturnAddress] {
            assert_eq!(merged("CGQBGEQ", &[], stop), (Root::Greenlet, "QGC".into()));
        }
        assert_eq!(merged("CGQGEQ", &[], Stop::Root).0, Root::Incomplete(Stop::Merge));
        assert_eq!(merged("GEQBGEQ", &[], Stop::Root).0, Root::Incomplete(Stop::Merge));
    }

    #[test]
    fn a_greenlet_ends_where_it_was_started() {
        for marker in [Some(150), None] {
            assert_eq!(
                merged("XEIGEQ", &[(marker, "a")], Stop::BadReturnAddress),
                (Root::Greenlet, "IEaX".into())
            );
        }
    }
}
