//! Writes the week that `cargo xtask bench-store` queries, through the agent's own writer.

use std::sync::Arc;

use crate::profile::{
    Frame, FrameId, FrameKind, Module, Profile, ProfileBuilder, Sample, StackId, ThreadId,
};
use crate::store::Writer;
use crate::store::interner::RowsOf;
use crate::store::testing::{FOREVER, at, header, thread};

const SERVICES: usize = 50;
const WORKERS: usize = 4;
/// Eight busy cores at 19 Hz for ten seconds.
const SAMPLES_AN_INTERVAL: usize = 1_520;
const DAY: u64 = 86_400;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((self.0 >> 32) * limit as u64) >> 32) as usize
    }

    /// Zipf's law: the nth value is n times as rare as the first.
    fn skewed(&mut self, limit: usize) -> usize {
        (limit as f64 + 1.0).powf(self.below(1 << 30) as f64 / f64::from(1 << 30)) as usize - 1
    }
}

/// Stacks that share a framework's roots, and fan out into a service's own and library code.
fn stacks(builder: &mut ProfileBuilder, random: &mut Random, each: usize) -> Vec<Vec<StackId>> {
    let module = |path: &str, is_interpreter| {
        Some(Arc::new(Module { path: path.into(), build_id: None, is_interpreter }))
    };
    let (python, library) = (module("/bin/python3", true), module("/lib/libwork.so", false));
    let native = |name: String, module: &Option<_>| Frame {
        module: module.clone(),
        ..Frame::new(FrameKind::Native, name)
    };
    let eval = builder.frame(native("_PyEval_EvalFrameDefault".into(), &python));
    let natives: Vec<_> =
        (0..2_000).map(|n| builder.frame(native(format!("native_{n}"), &library))).collect();
    let mut functions = |package: &str, count: u32| -> Vec<FrameId> {
        let frame = |n: u32| Frame {
            file: Some(format!("/srv/{package}/module_{}.py", n / 40).into()),
            line: 10 + n % 40 * 5,
            first_line: 10 + n % 40 / 4 * 20,
            ..Frame::new(FrameKind::Python, format!("{package}_function_{}", n / 4))
        };
        (0..count).map(|n| builder.frame(frame(n))).collect()
    };
    let shared = functions("library", 10_000);
    let own: Vec<_> = (0..SERVICES).map(|n| functions(&format!("service{n}"), 1_000)).collect();
    let root = builder.stacks.intern(shared[..15].iter().flat_map(|&frame| [eval, frame]));
    let stacks_of = |own: &Vec<FrameId>| {
        let mut callers = vec![builder.stacks.push(root, own[0])];
        let stack = |_| {
            let mut stack = callers[random.below(callers.len())];
            for _ in 0..1 + random.below(4) {
                let code = if random.below(2) == 0 { own } else { &shared };
                stack = builder.stacks.push(stack, eval);
                stack = builder.stacks.push(stack, code[random.below(code.len())]);
                callers.push(stack);
            }
            let leaves = (0..random.below(4)).map(|_| natives[random.below(natives.len())]);
            leaves.fold(stack, |stack, frame| builder.stacks.push(stack, frame))
        };
        (0..each).map(stack).collect()
    };
    own.iter().map(stacks_of).collect()
}

#[test]
#[ignore = "run by `cargo xtask bench-store`"]
fn write_a_week() {
    let folder = std::env::var_os("UNWINDER_WEEK").expect("the store's folder");
    let each = std::env::var("UNWINDER_WEEK_STACKS").expect("stacks a service").parse().unwrap();
    let mut writer = Writer::open(folder.as_ref(), FOREVER).unwrap();
    let (mut builder, mut random) = (ProfileBuilder::default(), Random(1));
    let stacks = stacks(&mut builder, &mut random, each);
    let mut profile: Profile = builder.finish(header(0, 10));
    // Every worker is replaced each hour.
    let worker = |n| thread(&format!("service{}", n / WORKERS % SERVICES), n as u32 + 1);
    profile.threads = (0..7 * 24 * SERVICES * WORKERS).map(worker).collect();
    let mut rows = RowsOf::new(&profile);
    for start in (0..7 * DAY).step_by(10) {
        let hour = start as usize / 3600;
        let sample = |_| {
            let service = random.skewed(SERVICES);
            let thread = (hour * SERVICES + service) * WORKERS + random.below(WORKERS);
            let stack = stacks[service][random.skewed(each)];
            Sample { stack, thread: ThreadId(thread as u32), time: 0, count: 1 }
        };
        profile.samples = (0..SAMPLES_AN_INTERVAL).map(sample).collect();
        profile.header = header(start, 10);
        writer.append_knowing(&profile, &mut rows).unwrap();
        writer.maintain(at(start + 10)).unwrap();
    }
    writer.checkpoint().unwrap();
    assert_eq!(super::rows(folder.as_ref(), "intervals WHERE tier = 'summary'"), 7 * 24 - 1);
}
