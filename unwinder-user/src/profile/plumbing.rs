//! Which frames the mixed view hides: those that only carry a call from one function to another.

use super::{Frame, FrameKind};

/// The eval loop and the call helpers of CPython. A `*` at either end stands for any text.
#[rustfmt::skip]
const PLUMBING: &[&str] = &[
    // The eval loop, and the ways into it.
    "_PyEval_EvalFrame*", "PyEval_EvalFrame*", "_PyEval_Vector", "_PyEval_EvalCode*",
    "PyEval_EvalCode*", "_TAIL_CALL_*", "_PyJIT_Entry", "_PyJIT", "_PyTier2Interpreter",
    "py_trampoline_evaluator", "function_code_fastcall", "run_eval_code_obj", "run_mod",
    // The call protocol.
    "*Vectorcall*", "*vectorcall*", "*VectorCall*", "PyObject_Call", "_PyObject_Call",
    "PyObject_CallObject", "PyObject_CallNoArgs", "_PyObject_CallNoArg*", "PyObject_CallOneArg",
    "_PyObject_CallOneArg", "PyObject_CallFunction*", "_PyObject_CallFunction*",
    "PyObject_CallMethod*", "_PyObject_CallMethod*", "_PyObject_Call_Prepend",
    "_PyObject_FastCall*", "_PyObject_MakeTpCall", "PyEval_CallObjectWithKeywords",
    "PyCFunction_Call", "_PyCFunction_*", "_PyCallMethodDescriptor*", "_Py_BuiltinCall*",
    "_Py_CallBuiltinClass*", "object_vacall", "callmethod", "call_function", "do_call_core",
    "trace_call_function", "cfunction_call", "cfunction_call_varargs", "method_call",
    "partial_call",
    // From a type's slot to the Python method that fills it.
    "type_call", "slot_tp_*", "_Py_slot_tp_*", "slot_nb_*", "slot_sq_*", "slot_mp_*", "slot_am_*",
    "call_method", "call_attribute", "call_unbound*", "wrap_call", "wrap_init", "wrapper_call",
    "wrapperdescr_call", "wrapperdescr_raw_call", "property_descr_get", "property_descr_set",
    // Resuming a generator or a coroutine.
    "gen_send", "gen_send_ex", "gen_send_ex2", "gen_iternext", "_PyGen_Send", "PyGen_am_send",
    "PyIter_Send", "coro_wrapper_send", "coro_wrapper_iternext", "async_gen_asend_send",
    "async_gen_asend_iternext", "context_run",
];

/// What the mixed view does with a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Python,
    /// Always hidden.
    Plumbing,
    /// Of a stripped interpreter: hidden on the way to a Python frame.
    Unnamed,
    Work,
}

impl Role {
    pub fn of(frame: &Frame) -> Self {
        match frame.kind {
            FrameKind::Python => Self::Python,
            FrameKind::Trampoline => Self::Plumbing,
            _ if !frame.is_in_interpreter() => Self::Work,
            _ if frame.is_unnamed() => Self::Unnamed,
            _ if PLUMBING.iter().any(|pattern| matches(pattern, &frame.name)) => Self::Plumbing,
            _ => Self::Work,
        }
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(rest), _) => name.contains(rest.trim_end_matches('*')),
        (None, Some(start)) => name.starts_with(start),
        (None, None) => name == pattern,
    }
}

/// For each of the frames before a stack's first Python frame, whether it is start-up.
///
/// The C runtime's entry counts as the interpreter's start-up, unless it leads to a program that
/// embeds Python. Such a program keeps its frames, even when it is linked into the same file.
pub fn start_up(frames: &[&Frame]) -> Vec<bool> {
    let entered = frames.iter().position(|frame| enters_interpreter(frame)).unwrap_or(frames.len());
    let only_runtime = frames.iter().any(|frame| frame.is_in_interpreter())
        && (frames[..entered].iter().filter(|frame| frame.kind.is_code()).enumerate())
            .all(|(depth, frame)| is_runtime(frame) || (depth == 0 && frame.is_unnamed()));
    let hidden = |(depth, frame): (usize, &&Frame)| match depth < entered {
        true => only_runtime && frame.kind.is_code(),
        false => frame.is_in_interpreter(),
    };
    frames.iter().enumerate().map(hidden).collect()
}

fn enters_interpreter(frame: &Frame) -> bool {
    let names = ["Py", "_Py", "pymain_", "pythread_", "thread_run", "t_bootstrap"];
    frame.is_in_interpreter() && names.iter().any(|start| frame.name.starts_with(start))
}

fn is_runtime(frame: &Frame) -> bool {
    let files = ["libc.", "libc-", "libpthread", "ld-musl"];
    files.iter().any(|start| frame.module_name().starts_with(start))
        || matches!(&*frame.name, "_start" | "_start_c" | "main")
        || Role::of(frame) != Role::Work
}
