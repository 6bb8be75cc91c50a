//! Which tests a guest runs unless it is told, and the interpreters that they need.

use unwinder_testkit::cpu::Cpu;

pub struct Selection {
    pub pythons: &'static [&'static str],
    /// Each target of tests, with its arguments.
    pub runs: &'static [(&'static str, &'static str)],
}

/// What CI runs.
pub fn short(cpu: Cpu) -> Selection {
    match cpu {
        Cpu::X86_64 => Selection {
            pythons: &["3.11", "3.13", "3.14", "3.15"],
            runs: &[
                ("stacks", "--ignored host:: systemd:: waiting::"),
                ("stacks", "asyncio::a_running_task"),
            ],
        },
        Cpu::Aarch64 => Selection {
            pythons: &["3.12", "3.13", "3.14"],
            runs: &[
                (
                    "stacks",
                    "builds::debian:: builds::v3_12::perf builds::v3_14::perf_jit native_frames::every_frame \
 native_frames::plt native_frames::sign native_frames::the_vdso native_frames::a_rule \
 native_frames::lazy waiting::a_c_call",
                ),
                ("live", "dump::the_text"),
            ],
        },
    }
}

/// What conda-forge's interpreters for aarch64 allow, with one emulated CPU and no compiler.
pub const FULL: Selection = Selection {
    pythons: &["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"],
    runs: &[
        ("unwinder_common", ""),
        ("unwinder", "cfi:: cpython::layouts"),
        (
            "stacks",
            "builds::debian:: builds::v3_9 builds::v3_10 builds::v3_11 builds::v3_12 builds::v3_13:: \
 builds::v3_13t builds::v3_14:: builds::v3_14t native_frames:: generated_code::other \
 generated_code::trampolines python_frames::generators \
 python_frames::a_thread processes::threads processes::a_program waiting:: \
 asyncio::a_running_task \
 --skip ::jit --skip frame_pointers --skip two_threads_that_compete",
        ),
        ("live", "dump::both_sides dump::the_text dump::the_gils dump::no_signal dump::tasks"),
    ],
};
