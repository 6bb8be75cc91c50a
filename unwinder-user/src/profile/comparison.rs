//! How far our profile agrees with perf's, and where it does not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::f64::consts::PI;

use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::module_family;
use super::{
    Change, Frame, FrameId, FrameKind, Pair, Profile, Text, View, ViewOptions, roots, share,
};

/// Counts of samples: ours, then perf's.
type Counts<Key> = BTreeMap<Key, [u64; 2]>;

pub struct Comparison {
    /// Ours, then perf's.
    pub pair: Pair,
    pub samples: [u64; 2],
    pub complete: [u64; 2],
    /// Over self time by native function.
    pub agreement: f64,
    /// What sampling noise alone would leave of `agreement`.
    pub expected_agreement: f64,
    /// Over pairs of leaf and caller; `None` if a tool completed no stack.
    pub caller_agreement: Option<f64>,
    /// The share of perf's stacks with Python functions whose functions are in one of our stacks,
    /// in the same order; `None` if perf shows none.
    pub python_agreement: Option<f64>,
    /// The chains of Python functions, leaf first, that only perf shows; the commonest first.
    pub python_mismatches: Vec<(Vec<FrameId>, u64)>,
    /// Self time by native function, the largest difference first.
    pub differences: Vec<(String, Change)>,
    /// Where perf's incomplete stacks end, the commonest first.
    pub stops: Vec<(Stop, u64)>,
    /// Samples with a Python frame.
    pub with_python: [u64; 2],
    /// Samples with a kernel frame.
    pub with_kernel: [u64; 2],
    /// Whether our profile was saved in a view that hides the eval loop.
    pub lacks_eval_loop: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    /// The kernel's default limit on a walk by frame pointer.
    DepthLimit,
    /// In a trampoline or other generated code.
    Generated,
    /// In the module of this name, which is empty if it is unknown.
    Module(String),
}

const KERNEL_DEPTH_LIMIT: usize = 127;

impl Comparison {
    pub fn new(mut ours: Profile, mut perf: Profile) -> Self {
        name_alike(&mut ours, &mut perf);
        let pair = Pair::new(ours, perf);
        let sides = Pair::split(&pair.both);
        let natives = Pair::split(&pair.both.view(&ViewOptions::of(View::Native)));
        let samples = sides.each_ref().map(Profile::sample_count);
        let (leaves, calls) = leaves_and_calls(&natives);
        let mut differences: Vec<_> = leaves
            .iter()
            .map(|(name, &counts)| (name.clone(), Change { counts, totals: samples }))
            .collect();
        differences.sort_by(|a, b| b.1.difference().abs().total_cmp(&a.1.difference().abs()));
        let with = |kind| sides.each_ref().map(|side| samples_with(side, |it| it.kind == kind));
        let with_python = with(FrameKind::Python);
        let python_mismatches = python_mismatches(&sides);
        let mismatched: u64 = python_mismatches.iter().map(|(_, count)| count).sum();
        Self {
            samples,
            complete: sides.each_ref().map(Profile::complete_count),
            agreement: agreement(&leaves).unwrap_or(0.0),
            expected_agreement: expected_agreement(&leaves, samples),
            caller_agreement: agreement(&calls),
            python_agreement: (with_python[1] > 0).then(|| 1.0 - share(mismatched, with_python[1])),
            python_mismatches,
            differences,
            stops: stops(&natives[1], with(FrameKind::Trampoline)[0] > 0),
            with_python,
            with_kernel: with(FrameKind::Kernel),
            lacks_eval_loop: with_python[0] > 0
                && samples_with(&sides[0], Frame::is_eval_loop) == 0
                && samples_with(&sides[1], Frame::is_eval_loop) > 0,
            pair,
        }
    }
}

/// Removes the differences that lie only in what the tools call the same code.
fn name_alike(ours: &mut Profile, perf: &mut Profile) {
    let place = |frame: &Frame| (frame.module_name().to_owned(), frame.address);
    let is_named = |it: &&Frame| it.address != 0 && !it.inlined && !it.is_unnamed();
    // A function may have several symbols, and each tool picks its own.
    let aliases: FxHashMap<_, Text> =
        ours.frames.iter().filter(is_named).map(|it| (place(it), it.name.clone())).collect();
    let mut nameless = FxHashSet::default();
    for frame in perf.frames.iter_mut().filter(|frame| frame.kind == FrameKind::Native) {
        if &*frame.name == "[unknown]" {
            nameless.insert(module_family(frame.module_name()));
        } else if let Some(name) = aliases.get(&place(frame)).filter(|_| !frame.inlined) {
            frame.name = name.clone();
        }
    }
    // perf does not tell a module's unnamed functions apart.
    for frame in ours.frames.iter_mut().filter(|frame| frame.is_unnamed()) {
        if nameless.contains(&module_family(frame.module_name())) {
            frame.name = "[unknown]".into();
        }
    }
}

/// Without the module, which folded text lacks, and the parameters, which perf leaves out.
fn function_key(frame: &Frame) -> String {
    match frame.kind {
        FrameKind::Jit => "[anon]".into(),
        FrameKind::Kernel => format!("{}_[k]", frame.name),
        _ if frame.is_unnamed() => {
            format!("{} ({})", frame.name, module_family(frame.module_name()))
        }
        _ => {
            let name = frame.name.replace("(anonymous namespace)", "{anonymous}");
            name.split_once('(').map_or(&*name, |(name, _)| name).to_owned()
        }
    }
}

fn leaves_and_calls(natives: &[Profile; 2]) -> (Counts<String>, Counts<[Option<String>; 2]>) {
    let (mut leaves, mut calls) = (Counts::new(), Counts::new());
    for (side, profile) in natives.iter().enumerate() {
        for (stack, count) in profile.stack_counts() {
            let frames = profile.stacks.leaf_first(stack).map(|id| profile.frame(id));
            let mut keys = frames.filter(|it| it.kind.is_code() && !it.inlined).map(function_key);
            let [leaf, caller] = [keys.next(), keys.next()];
            leaves.entry(leaf.clone().unwrap_or("[no native frame]".into())).or_default()[side] +=
                count;
            if profile.is_complete(stack) {
                calls.entry([leaf, caller]).or_default()[side] += count;
            }
        }
    }
    (leaves, calls)
}

/// One less half the summed difference between the shares.
fn agreement<Key>(counts: &Counts<Key>) -> Option<f64> {
    let totals = [0, 1].map(|side| counts.values().map(|counts| counts[side]).sum());
    let differences = counts.values().map(|&counts| Change { counts, totals }.difference().abs());
    (!totals.contains(&0)).then(|| (1.0 - differences.sum::<f64>() / 2.0).clamp(0.0, 1.0))
}

/// The mean size of a normal error is its standard deviation times the root of 2/π.
fn expected_agreement(leaves: &Counts<String>, totals: [u64; 2]) -> f64 {
    let errors = leaves.values().map(|&counts| Change { counts, totals }.standard_error());
    (1.0 - errors.sum::<f64>() * (2.0 / PI).sqrt() / 2.0).max(0.0)
}

fn python_mismatches(sides: &[Profile; 2]) -> Vec<(Vec<FrameId>, u64)> {
    let [ours, perf] = sides.each_ref().map(|profile| {
        let mut chains = FxHashMap::<Vec<FrameId>, u64>::default();
        for (stack, count) in profile.stack_counts() {
            let frames = profile.stacks.leaf_first(stack);
            let chain = frames.filter(|id| profile.frame(*id).kind == FrameKind::Python);
            *chains.entry(chain.collect()).or_default() += count;
        }
        chains.remove(&Vec::new());
        chains
    });
    let mut holding = FxHashMap::<FrameId, Vec<&Vec<FrameId>>>::default();
    for chain in ours.keys() {
        FxHashSet::from_iter(chain)
            .into_iter()
            .for_each(|&id| holding.entry(id).or_default().push(chain));
    }
    let is_ours = |chain: &Vec<FrameId>| {
        let within = |whole: &&Vec<FrameId>| {
            let mut rest = whole.iter();
            chain.iter().all(|id| rest.any(|other| other == id))
        };
        ours.contains_key(chain) || holding.get(&chain[0]).is_some_and(|it| it.iter().any(within))
    };
    let mut mismatches = Vec::from_iter(perf.into_iter().filter(|(chain, _)| !is_ours(chain)));
    mismatches.sort_by_key(|&(_, count)| Reverse(count));
    mismatches
}

fn stops(perf: &Profile, has_trampolines: bool) -> Vec<(Stop, u64)> {
    let mut stops = BTreeMap::<_, u64>::new();
    for (stack, count) in perf.stack_counts().into_iter().filter(|it| !perf.is_complete(it.0)) {
        let frames = || perf.stacks.leaf_first(stack).map(|id| perf.frame(id));
        let depth = frames().filter(|frame| frame.kind.is_code() && !frame.inlined).count();
        let last = frames().filter(|it| it.kind.is_code() && !roots::is_astray(it)).last();
        // A walk that cannot enter a trampoline ends in the eval loop that the trampoline called.
        let before_trampoline = has_trampolines
            && last.is_some_and(Frame::is_eval_loop)
            && frames().all(|frame| frame.kind != FrameKind::Trampoline);
        let stop = match last {
            _ if before_trampoline => Stop::Generated,
            _ if depth == KERNEL_DEPTH_LIMIT && !frames().any(roots::is_astray) => Stop::DepthLimit,
            Some(last) if !matches!(last.kind, FrameKind::Native | FrameKind::Kernel) => {
                Stop::Generated
            }
            last => Stop::Module(last.map_or("", Frame::module_name).into()),
        };
        *stops.entry(stop).or_default() += count;
    }
    let mut stops = Vec::from_iter(stops);
    stops.sort_by_key(|&(_, count)| Reverse(count));
    stops
}

fn samples_with(profile: &Profile, wanted: impl Fn(&Frame) -> bool) -> u64 {
    profile.times_by(2, |id| wanted(profile.frame(id)).into())[1].total
}
