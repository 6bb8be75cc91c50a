//! Unwinds at every instruction of a short program, and checks against a shadow call stack.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use unwinder_common::native::{NativeFrame, Registers};
use unwinder_common::rule::Method;
use unwinder_common::{Memory, Stop, arch, record};
use unwinder_testkit::{checkout, native, pythons, skip};

use super::replay::{self, Recording};
use super::tracee::Tracee;
use crate::capture::binary::Binaries;
use crate::capture::cold::{ColdWalk, Unsupplied};
use crate::capture::naming::Naming;
use crate::capture::recorder::Recorder;
use crate::capture::resolver::{Resolver, Walked};
use crate::capture::space::SpaceIds;
use crate::capture::target::Target;
use crate::process::{self, ProcessMemory};
use crate::profile::{FrameKind, Header, Profile};

const CHAINS: [&[&str]; 3] =
    [&["work", "a1", "a2", "a3"], &["work", "b1", "b2", "b3"], &["work", "crunch"]];

/// The return addresses, outermost first.
type ShadowStack = Vec<u64>;

/// What the walk should find. The JIT's shim is a part of the one frame `[jit]`.
fn callers(shadow: &ShadowStack, target: &Target, pc: u64) -> Vec<u64> {
    let python = target.interpreter.as_ref().unwrap();
    let is_in_shim = |address: u64| match &python.build().jit_entry {
        Some(shim) => shim.contains(&(address - python.bias)),
        None => target.space.is_generated(address),
    };
    let returns: Vec<_> = [pc].into_iter().chain(shadow.iter().rev().copied()).collect();
    let is_hidden = |pair: &&[u64]| {
        target.space.is_generated(pair[0]) && pair[1] > python.bias && is_in_shim(pair[1])
    };
    returns.windows(2).filter(|pair| !is_hidden(pair)).map(|pair| pair[1]).collect()
}

struct Outcome {
    profile: Profile,
    /// The instructions by the method of the step from their frame.
    leaves: BTreeMap<String, u32>,
}

fn step_through(version: &str, options: &[&str], jit: &str) -> Option<Outcome> {
    let mut command = skip::required(pythons::get(version))?.command();
    command.args(options).arg("-B").arg(checkout("tests/workloads/stepped.py"));
    let tracee =
        Tracee::start(command.env("NATIVE", native::libraries().unwrap()).env("PYTHON_JIT", jit));
    let (pid, mut ids, mut binaries) = (tracee.pid(), SpaceIds::default(), Binaries::default());
    let (mut target, memory) =
        (Target::new(pid, "python".into(), &mut ids, 0), ProcessMemory::new(pid));
    target.refresh_access();
    for region in process::executable_regions(pid).unwrap() {
        target.map(&region, &mut binaries, &mut ids, 0);
    }
    target.generated.read_more(pid, &memory, u64::MAX / 2);
    let interpreter = target.interpreter.clone().unwrap();
    let mut resolver =
        Resolver::new(Recorder::new(Naming { debug_folders: Vec::new(), with_lines: false }));
    let (mut shadow, mut leaves) = (ShadowStack::new(), BTreeMap::new());
    loop {
        let (registers, thread_pointer) = tracee.registers();
        let (python, python_stop) =
            replay::walk_python(&memory, &interpreter.layout, interpreter.runtime, thread_pointer);
        let mut frames = Vec::new();
        let walk = ColdWalk {
            target: &mut target,
            memory: &memory,
            supply: &mut Unsupplied,
            python: &python,
            frames: &mut frames,
            time: 0,
        };
        let native_stop = walk.run(&registers);
        if shadow.is_empty() {
            // The calls before the first step were not seen, but each is checked when it returns.
            shadow.extend(frames[1..].iter().rev().map(|frame| frame.instruction + 1));
        }
        let truth = callers(&shadow, &target, registers.pc());
        let found: Vec<_> =
            frames[1..].iter().map(|frame: &NativeFrame| frame.instruction + 1).collect();
        let is_true =
            if native_stop == Stop::Root { found == truth } else { truth.starts_with(&found) };
        assert!(
            is_true,
            "at {:#x}, {native_stop:?}:\n{frames:x?}\nis not\n{truth:x?}",
            registers.pc()
        );
        let leaf = leaf_kind(&target, &frames);
        let count = leaves.entry(leaf.clone()).or_insert(0);
        *count += 1;
        if *count == 2 && native_stop == Stop::Root && python_stop == Stop::Root {
            Recording::keep_if_asked(
                &format!("{version}-{leaf}"),
                &target,
                (registers, thread_pointer),
                &truth,
            );
        }
        let header = record::Sample::zeroed();
        resolver.record(
            &mut target,
            &Walked {
                tasks: None,
                header: &header,
                python: &python,
                python_stop,
                native: &frames,
                native_stop,
                kernel: &[],
            },
        );
        follow(&mut shadow, &memory, &registers);
        if !tracee.step() {
            return Some(Outcome {
                profile: resolver.recorder.take_profile(Header::default()),
                leaves,
            });
        }
    }
}

/// Does to the shadow stack what the next instruction does to the real one.
#[cfg(target_arch = "aarch64")]
fn follow(shadow: &mut ShadowStack, memory: &ProcessMemory, registers: &Registers) {
    let instruction = memory.word(registers.pc() - 4).unwrap();
    let link = registers.get(arch::LINK_REGISTER).map(|link| arch::without_signature(link, memory));
    if arch::ends_in_call(instruction) {
        shadow.push(registers.pc() + 4);
    } else if instruction >> 32 == 0xd65f_03c0 {
        assert_eq!(shadow.pop(), link);
    }
}

#[cfg(target_arch = "x86_64")]
fn follow(shadow: &mut ShadowStack, memory: &ProcessMemory, registers: &Registers) {
    use iced_x86::{Decoder, DecoderOptions, Mnemonic};
    let code = memory.bytes(registers.pc(), 15).unwrap();
    let instruction = Decoder::with_ip(64, &code, registers.pc(), DecoderOptions::NONE).decode();
    match instruction.mnemonic() {
        Mnemonic::Call => shadow.push(instruction.next_ip()),
        Mnemonic::Ret => assert_eq!(shadow.pop(), memory.word(registers.stack_pointer()).ok()),
        _ => {}
    }
}

fn leaf_kind(target: &Target, frames: &[NativeFrame]) -> String {
    let is_jit = |frame: &NativeFrame| {
        matches!(frame.method(), Method::JitRecovery | Method::JitFramePointer)
    };
    let rule = |frame: &NativeFrame| replay::rule_in_file(target, frame.instruction);
    match frames[0].method() {
        Method::Dwarf if frames.get(1).is_some_and(is_jit) => "under-jit".into(),
        Method::Dwarf
            if rule(&frames[0])
                .is_some_and(|rule| rule.kind == unwinder_common::rule::Kind::Plt) =>
        {
            "plt".into()
        }
        Method::Dwarf
            if frames.iter().any(|frame| {
                rule(frame).is_some_and(|rule| rule.cfa_register == arch::BASE_POINTER)
            }) =>
        {
            "lazy-binding".into()
        }
        Method::Dwarf => "ordinary".into(),
        Method::JitRecovery | Method::JitFramePointer => "jit".into(),
        Method::TrampolineJitdump | Method::TrampolineTemplate => "trampoline".into(),
        Method::Prologue => "derived".into(),
        _ => "other".into(),
    }
}

#[track_caller]
fn assert_every_step(version: &str, options: &[&str], jit: &str, met: &[&str]) {
    let Some(Outcome { profile, leaves }) = step_through(version, options, jit) else { return };
    let mut marked = BTreeMap::new();
    for sample in &profile.samples {
        let frames: Vec<_> = profile
            .stacks
            .root_first(sample.stack)
            .into_iter()
            .map(|id| profile.frame(id))
            .collect();
        if frames[0].kind == FrameKind::Incomplete {
            *marked.entry(frames[0].name.clone()).or_insert(0) += sample.count;
            continue;
        }
        let python: Vec<_> = frames
            .iter()
            .filter(|frame| frame.kind == FrameKind::Python)
            .map(|frame| &*frame.name)
            .collect();
        let is_true = python
            .strip_prefix(&["<module>", "main"])
            .is_some_and(|calls| CHAINS.iter().any(|chain| chain.starts_with(calls)));
        assert!(is_true, "{:?}", frames.iter().map(|frame| &frame.name).collect::<Vec<_>>());
    }
    println!("{version} {options:?}: {leaves:?}, marked {marked:?}");
    assert!(marked.values().sum::<u64>() < profile.sample_count() / 50);
    // No table describes the PLT of aarch64.
    let always =
        if cfg!(target_arch = "aarch64") { &["derived"][..] } else { &["plt", "lazy-binding"] };
    for kind in always.iter().chain(met) {
        assert!(leaves.contains_key(*kind), "no instruction was of the kind {kind}");
    }
}

#[test]
fn the_eval_loops_prologue_and_epilogue_and_lazy_binding() {
    for version in pythons::VERSIONS.into_iter().chain(["debian", "3.14-bolt"]) {
        assert_every_step(version, &[], "0", &[]);
    }
}

#[test]
fn both_trampolines() {
    for (version, backend) in
        [("3.12", "perf"), ("3.13.5", "perf_jit"), ("3.14", "perf"), ("3.15", "perf_jit")]
    {
        assert_every_step(version, &["-X", backend], "0", &["trampoline"]);
    }
}

#[test]
fn the_jit_and_its_shim() {
    for version in ["3.13", "3.14", "3.15"] {
        assert_every_step(version, &[], "1", &["jit", "under-jit"]);
    }
}
