//! Counts of what a capture saw and how it unwound it.

use std::collections::BTreeMap;

use unwinder_common::native::NativeFrame;
use unwinder_common::rule::Method;

use crate::profile::Text;

/// What `--stats` writes.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Stats {
    pub samples: u64,
    pub complete: u64,
    /// By reason.
    pub incomplete: BTreeMap<&'static str, u64>,
    /// Samples for which the ring buffer had no room.
    pub lost: u64,
    /// The kernel's count of samples. Once a capture of CPU time has ended, it is `samples` plus `lost`.
    pub taken: u64,
    /// Samples that the kernel handed over cold.
    pub finished_in_agent: u64,
    pub steps: Steps,
    /// Those of `steps` that the kernel program took.
    pub kernel_steps: Steps,
    /// Processes for which the kernel's table of targets had no room.
    pub untracked_processes: u64,
    /// For each of the kernel's tables, the share that is in use.
    pub table_fill: BTreeMap<&'static str, f64>,
    /// In the modes that look at it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gil: Option<Gil>,
}

/// Sums over all threads.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Gil {
    pub held_seconds: f64,
    pub awaited_seconds: f64,
    /// The seconds for which each Python function held it while another thread waited.
    pub held_while_awaited: BTreeMap<Text, f64>,
}

/// Native steps by method.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Steps {
    pub dwarf: u64,
    pub frame_pointer: u64,
    pub trampoline_jitdump: u64,
    pub trampoline_template: u64,
    pub jit_recovery: u64,
    pub prologue: u64,
}

impl Steps {
    pub(super) fn count(&mut self, frames: &[NativeFrame]) {
        for frame in frames {
            *match frame.method() {
                Method::None => continue,
                Method::Dwarf => &mut self.dwarf,
                Method::FramePointer | Method::JitFramePointer => &mut self.frame_pointer,
                Method::TrampolineJitdump => &mut self.trampoline_jitdump,
                Method::TrampolineTemplate => &mut self.trampoline_template,
                Method::JitRecovery => &mut self.jit_recovery,
                Method::Prologue => &mut self.prologue,
            } += 1;
        }
    }
}
