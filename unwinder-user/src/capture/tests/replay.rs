//! Recorded samples of the hard cases, which need neither privileges nor their interpreter.
//!
//! `UNWINDER_RECORD_SAMPLES=1 cargo test single_step` records them anew.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};
use unwinder_common::jit::Anchor;
use unwinder_common::native::{self, NativeFrame, NativeWalk, Registers};
use unwinder_common::python::{Entry, Layout, Runtime, ThreadMemo};
use unwinder_common::rule::{Kind, Rule};
use unwinder_common::{Fault, Memory, Repeat, Stop, arch};
use unwinder_testkit::checkout;

use crate::capture::sleeper;
use crate::capture::space::Code;
use crate::capture::target::Target;
use crate::cpython;

const FOLDER: &str = "tests/recorded";
const KEPT: [&str; 10] = [
    "3.9-plt",
    "3.11-lazy-binding",
    "3.12-trampoline",
    "3.14-trampoline",
    "3.13-jit",
    "3.13-under-jit",
    "3.14-jit",
    "3.14-under-jit",
    "3.15-jit",
    "3.15-under-jit",
];

pub fn walk_python(
    memory: &impl Memory,
    layout: &Layout,
    runtime: Runtime,
    thread_pointer: u64,
) -> (Vec<Entry>, Stop) {
    let (entries, stop, _) =
        sleeper::walk_python(memory, layout, (runtime, thread_pointer), ThreadMemo::default());
    (entries, stop)
}

pub fn rule_in_file(target: &Target, address: u64) -> Option<Rule> {
    let Code::File { binary, bias } = &target.space.get(address)?.1.code else { return None };
    Some(binary.rules.borrow_mut().page(&binary.elf, address - bias).row(address - bias)?.rule)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Recording {
    registers: Vec<u8>,
    thread_pointer: u64,
    minor: u8,
    layout: Vec<u8>,
    runtime: Vec<u8>,
    anchor: Vec<u8>,
    /// By address, for the frames that are in files.
    rules: BTreeMap<u64, Vec<u8>>,
    reads: RefCell<BTreeMap<u64, Vec<u8>>>,
    /// From the shadow stack.
    callers: Vec<u64>,
    /// Leaf first, as `name:line`.
    python: Vec<String>,
}

/// Serves reads from a recording, and adds to it from a live process if there is one.
struct Player<'a> {
    recording: &'a Recording,
    live: Option<&'a Target>,
}

impl Repeat for Player<'_> {}

impl Memory for Player<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let mut reads = self.recording.reads.borrow_mut();
        let held = reads
            .range(..=address)
            .rev()
            .find_map(|(start, bytes)| bytes.get((address - start) as usize..)?.get(..into.len()));
        match held {
            Some(bytes) => into.copy_from_slice(bytes),
            None => {
                self.live.ok_or(Fault)?.memory.read(address, into)?;
                reads.insert(address, into.to_vec());
            }
        }
        Ok(())
    }
}

struct NativeHost<'a> {
    player: &'a Player<'a>,
    rules: BTreeMap<u64, Vec<u8>>,
    rule: Rule,
    anchor: Anchor,
    python: &'a [Entry],
    frames: Vec<NativeFrame>,
}

impl native::Host for NativeHost<'_> {
    fn rule(&mut self, registers: &Registers) -> Result<&Rule, Stop> {
        let address = registers.instruction();
        let live = self.player.live.and_then(|target| rule_in_file(target, address));
        self.rules.extend(live.map(|rule| (address, bytemuck::bytes_of(&rule).to_vec())));
        let in_file =
            self.rules.get(&address).map(|bytes| bytemuck::checked::pod_read_unaligned(bytes));
        let trampoline = || {
            arch::trampoline_templates()
                .iter()
                .find_map(|template| template.rule_at(self.player, address))
        };
        self.rule = in_file.or_else(trampoline).unwrap_or(Rule::of(Kind::Jit));
        Ok(&self.rule)
    }

    fn jit_anchor(&self) -> &Anchor {
        &self.anchor
    }

    fn marker_above(&mut self, stack_pointer: u64) -> Option<u64> {
        self.python
            .iter()
            .find(|entry| entry.is_marker() && entry.address > stack_pointer)
            .map(|entry| entry.address)
    }

    fn push(&mut self, frame: NativeFrame) -> Result<(), Stop> {
        self.frames.push(frame);
        Ok(())
    }
}

impl Recording {
    /// Returns the callers and the Python frames.
    fn play(&mut self, live: Option<&Target>) -> (Vec<u64>, Vec<String>) {
        let player = Player { recording: self, live };
        let (layout, runtime) = (
            bytemuck::checked::pod_read_unaligned(&self.layout),
            bytemuck::pod_read_unaligned(&self.runtime),
        );
        let (python, stop) = walk_python(&player, &layout, runtime, self.thread_pointer);
        let mut walk = NativeWalk::zeroed();
        walk.registers = bytemuck::pod_read_unaligned(&self.registers);
        let anchor = bytemuck::pod_read_unaligned(&self.anchor);
        let mut host = NativeHost {
            player: &player,
            rules: self.rules.clone(),
            rule: Rule::zeroed(),
            anchor,
            python: &python,
            frames: Vec::new(),
        };
        assert_eq!((stop, walk.run(&player, &mut host, 1000)), (Stop::Root, Stop::Root));
        let name = |entry: &Entry| {
            let code = cpython::Code::from_process(
                &player,
                (&layout, &runtime, self.minor),
                entry.address,
                entry.fingerprint,
            );
            let frame = code.unwrap().frame(entry.instruction);
            format!("{}:{}", frame.name, frame.line)
        };
        let names = python.iter().filter(|entry| !entry.is_marker()).map(name).collect();
        let callers = host.frames[1..].iter().map(|frame| frame.instruction + 1).collect();
        self.rules = host.rules;
        (callers, names)
    }

    pub fn keep_if_asked(
        name: &str,
        target: &Target,
        (registers, thread_pointer): (Registers, u64),
        callers: &[u64],
    ) {
        if std::env::var_os("UNWINDER_RECORD_SAMPLES").is_none() || !KEPT.contains(&name) {
            return;
        }
        let interpreter = target.interpreter.as_ref().unwrap();
        let mut recording = Self {
            registers: bytemuck::bytes_of(&registers).into(),
            thread_pointer,
            minor: interpreter.minor,
            layout: bytemuck::bytes_of(&interpreter.layout).into(),
            runtime: bytemuck::bytes_of(&interpreter.runtime).into(),
            anchor: bytemuck::bytes_of(&target.jit).into(),
            callers: callers.into(),
            ..Self::default()
        };
        recording.python = recording.play(Some(target)).1;
        let file = File::create(checkout(FOLDER).join(format!("{name}.json.gz"))).unwrap();
        serde_json::to_writer(
            flate2::write::GzEncoder::new(file, flate2::Compression::best()),
            &recording,
        )
        .unwrap();
    }
}

#[test]
fn recorded_samples_give_their_true_stacks() {
    for name in KEPT {
        let file = File::open(checkout(FOLDER).join(format!("{name}.json.gz"))).unwrap();
        let mut recording: Recording =
            serde_json::from_reader(flate2::read::GzDecoder::new(file)).unwrap();
        assert_eq!(recording.play(None), (recording.callers, recording.python.clone()), "{name}");
        assert!(recording.python.last().unwrap().starts_with("<module>:"), "{name}");
    }
}
