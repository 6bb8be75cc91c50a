//! Finds each function of one profile in another, though its lines and its install path have moved.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::{Frame, FrameKind, Profile, Text};

/// Paths are compared on at most this many of their last parts, unless they are equal.
const DEEPEST: usize = 12;

#[derive(PartialEq, Eq, Hash)]
struct Function {
    kind: FrameKind,
    name: Text,
    /// The parts of a Python function's path, last first; else the family of the module.
    place: Vec<String>,
}

impl Function {
    fn of(frame: &Frame) -> Self {
        let place = match (frame.kind, &frame.file) {
            (FrameKind::Python, Some(file)) => file.rsplit('/').map(String::from).collect(),
            _ => vec![module_family(frame.module_name())],
        };
        Self { kind: frame.kind, name: frame.name.clone(), place }
    }
}

/// A module's name without what changes between builds: `libz` from `libz-a1b2c3d4.so.1.3`.
pub fn module_family(name: &str) -> String {
    let stem = name.split('.').next().unwrap_or(name);
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let stem = stem.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(stem, |(it, _)| it);
    if matches!(stem, "python" | "python3" | "libpython3") { "python" } else { stem }.into()
}

/// Gives both profiles one frame a function, and the same frame to the same function.
pub fn unify(before: &mut Profile, after: &mut Profile) {
    let [mut old, new] = [&*before, &*after].map(|profile| {
        let functions = profile.frames.iter().map(|it| (Function::of(it), it.function()));
        functions.collect::<IndexMap<_, _>>()
    });
    for (from, to) in pairs([&old, &new].map(|functions| functions.keys().collect())) {
        old[from] = new[to].clone();
    }
    for (profile, functions) in [(before, old), (after, new)] {
        for frame in &mut profile.frames {
            *frame = functions[&Function::of(frame)].clone();
        }
    }
}

/// Pairs functions of one name, those whose paths end alike for longest first.
fn pairs(sides: [Vec<&Function>; 2]) -> Vec<(usize, usize)> {
    let files = sides.each_ref().map(|it| FxHashSet::from_iter(it.iter().map(|f| &f.place[0])));
    let mut single = sides.each_ref().map(|functions| vec![true; functions.len()]);
    let mut pairs = Vec::new();
    for parts in [usize::MAX].into_iter().chain((0..=DEEPEST).rev()) {
        let mut groups = BTreeMap::<_, [Vec<usize>; 2]>::new();
        for (side, functions) in sides.iter().enumerate() {
            for (index, function) in functions.iter().enumerate().filter(|it| single[side][it.0]) {
                // By name alone, only out of a file that seems to have been renamed.
                let renamed = || !files[1 - side].contains(&function.place[0]);
                if parts > 0 || (renamed() && !function.name.starts_with("0x")) {
                    let place = &function.place[..parts.min(function.place.len())];
                    groups.entry((function.kind, &function.name, place)).or_default()[side]
                        .push(index);
                }
            }
        }
        for [old, new] in groups.values() {
            if let ([old], [new]) = (&old[..], &new[..]) {
                (single[0][*old], single[1][*new]) = (false, false);
                pairs.push((*old, *new));
            }
        }
    }
    pairs
}
