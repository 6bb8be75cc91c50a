/* Prints the offsets that unwinder needs, from the headers of one CPython. */
#define Py_BUILD_CORE 1
#define NDEBUG 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#include <internal/pycore_pystate.h>
#if MINOR >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#endif
#if MINOR >= 11
#include <internal/pycore_frame.h>
#endif
#if MINOR >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_object.h>
#else
#include <longintrepr.h>
/* These versions install no header for it. */
struct _dictkeysobject {
    Py_ssize_t references, size;
    void *lookup;
    Py_ssize_t usable, dk_nentries;
    char dk_indices[];
};
#endif

#define VALUE(name, value) printf("%s %zd\n", #name, (Py_ssize_t)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))
/* Where the process's own table of offsets keeps the value. */
#define DEBUG(name, field) printf("debug.%s %zu\n", #name, offsetof(_Py_DebugOffsets, field))

static int string_kind_bit(void) {
    PyASCIIObject string;
    unsigned state;
    memset(&string, 0, sizeof string);
    string.state.kind = 1;
    memcpy(&state, &string.state, sizeof state);
    return __builtin_ctz(state);
}

static void threads(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
#if MINOR >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if MINOR >= 14
    FIELD(interpreter_code_generation, PyInterpreterState, _code_object_generation);
#elif MINOR == 13
    FIELD(interpreter_code_generation, PyInterpreterState, func_state.next_version);
    VALUE(interpreter_size, sizeof(PyInterpreterState));
    DEBUG(interpreter_size, interpreter_state.size);
#endif
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if MINOR >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
#elif MINOR <= 10
    FIELD(thread_frame, PyThreadState, frame);
#endif
#if MINOR >= 15
    FIELD(thread_base_frame, PyThreadState, base_frame);
#endif
#if MINOR == 10
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_previous, CFrame, previous);
#elif MINOR == 11 || MINOR == 12
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(cframe_frame, _PyCFrame, current_frame);
#endif
}

static void gil(void) {
    FIELD(thread_interpreter, PyThreadState, interp);
#if MINOR >= 12
    FIELD(interpreter_gil, PyInterpreterState, ceval.gil);
#else
    FIELD(runtime_gil, _PyRuntimeState, ceval.gil);
#endif
    FIELD(gil_holder, struct _gil_runtime_state, last_holder);
    FIELD(gil_locked, struct _gil_runtime_state, locked);
    VALUE(gil_size, sizeof(struct _gil_runtime_state));
#ifdef Py_GIL_DISABLED
    FIELD(gil_enabled, struct _gil_runtime_state, enabled);
#endif
}

static void frames(void) {
#if MINOR <= 10
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    VALUE(instruction_scale, MINOR == 10 ? 2 : 1);
#elif MINOR <= 12
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if MINOR == 11
    FIELD(frame_entry, _PyInterpreterFrame, is_entry);
    VALUE(entry_value, 1);
#elif MINOR == 12 || MINOR == 13
    FIELD(frame_entry, _PyInterpreterFrame, owner);
    VALUE(entry_value, FRAME_OWNED_BY_CSTACK);
#elif MINOR >= 14
    FIELD(frame_entry, _PyInterpreterFrame, owner);
    VALUE(entry_value, FRAME_OWNED_BY_INTERPRETER);
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_bytecode_copy, _PyInterpreterFrame, tlbc_index);
    FIELD(code_bytecode_copies, PyCodeObject, co_tlbc);
#endif
}

static void objects(void) {
    FIELD(object_type, PyObject, ob_type);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if MINOR >= 11
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
#else
    FIELD(code_name, PyCodeObject, co_name);
#endif
#if MINOR >= 10
    FIELD(code_line_table, PyCodeObject, co_linetable);
#else
    FIELD(code_line_table, PyCodeObject, co_lnotab);
#endif
#if MINOR >= 12
    FIELD(code_version, PyCodeObject, co_version);
#endif
    FIELD(bytes_length, PyVarObject, ob_size);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_length, PyASCIIObject, length);
    FIELD(string_state, PyASCIIObject, state);
    VALUE(string_kind_bit, string_kind_bit());
    VALUE(string_ascii_data, sizeof(PyASCIIObject));
    VALUE(string_compact_data, sizeof(PyCompactUnicodeObject));
}

static void dictionaries(void) {
    FIELD(dict_keys, PyDictObject, ma_keys);
    FIELD(dict_values, PyDictObject, ma_values);
    FIELD(keys_count, PyDictKeysObject, dk_nentries);
    FIELD(keys_indices, PyDictKeysObject, dk_indices);
#if MINOR >= 11
    FIELD(keys_index_bits, PyDictKeysObject, dk_log2_index_bytes);
    FIELD(keys_kind, PyDictKeysObject, dk_kind);
    FIELD(values_items, PyDictValues, values);
#else
    FIELD(keys_size, PyDictKeysObject, size);
    VALUE(values_items, 0);
#endif
}

static void instances(void) {
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(type_size, PyTypeObject, tp_basicsize);
    FIELD(type_base, PyTypeObject, tp_base);
    FIELD(type_flags, PyTypeObject, tp_flags);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(type_keys, PyHeapTypeObject, ht_cached_keys);
#if MINOR >= 11
    VALUE(flag_managed, Py_TPFLAGS_MANAGED_DICT);
#endif
#if MINOR == 12
    PyObject *middle = calloc(16, sizeof(PyObject)) + 8 * sizeof(PyObject);
    VALUE(managed_dict, (char *)_PyObject_DictOrValuesPointer(middle) - (char *)middle);
#elif MINOR >= 11
    VALUE(managed_dict, MANAGED_DICT_OFFSET);
#endif
#if MINOR == 11
    PyObject *middle = calloc(16, sizeof(PyObject)) + 8 * sizeof(PyObject);
    VALUE(managed_values, (char *)_PyObject_ValuesPointer(middle) - (char *)middle);
#elif MINOR >= 13
    VALUE(flag_inline, Py_TPFLAGS_INLINE_VALUES);
#endif
}

static void integers(void) {
#if MINOR >= 12
    FIELD(long_size, PyLongObject, long_value.lv_tag);
    FIELD(long_digits, PyLongObject, long_value.ob_digit);
    VALUE(long_size_shift, _PyLong_NON_SIZE_BITS);
#else
    FIELD(long_size, PyVarObject, ob_size);
    FIELD(long_digits, PyLongObject, ob_digit);
    VALUE(long_size_shift, 0);
#endif
}

static void modules(void) {
#if MINOR >= 13
    DEBUG(interpreter_modules, interpreter_state.imports_modules);
#elif MINOR == 12
    FIELD(interpreter_modules, PyInterpreterState, imports.modules);
#else
    FIELD(interpreter_modules, PyInterpreterState, modules);
#endif
}

static void coroutines(void) {
#if MINOR >= 14
    DEBUG(generator_frame, gen_object.gi_iframe);
    DEBUG(generator_state, gen_object.gi_frame_state);
    DEBUG(frame_stack, interpreter_frame.stackpointer);
#elif MINOR >= 11
    FIELD(generator_frame, PyGenObject, gi_iframe);
    FIELD(generator_state, PyGenObject, gi_frame_state);
    FIELD(frame_value_count, _PyInterpreterFrame, stacktop);
    FIELD(frame_values, _PyInterpreterFrame, localsplus);
#endif
#if MINOR >= 13
    VALUE(state_delegating, FRAME_SUSPENDED_YIELD_FROM);
#elif MINOR >= 11
    VALUE(state_delegating, FRAME_SUSPENDED);
    VALUE(resume_argument, sizeof(_Py_CODEUNIT) + 1);
#endif
#if MINOR >= 11
    VALUE(state_running, FRAME_EXECUTING);
#endif
}

/* No header has asyncio's `TaskObj`. From 3.14 on, its module publishes all but the start. */
typedef struct {
    PyObject_HEAD
    PyObject *loop, *callback, *callback_context, *callbacks, *outcome[5];
#if MINOR >= 13
    PyObject *cancellation;
    int state, flags, cancels;
#else
    int state, flags[2];
    PyObject *dict, *weak_references, *cancellation;
#endif
    PyObject *awaits, *coroutine, *name, *context;
#if MINOR < 13
    int more_flags[2], cancels;
#endif
} Task;

static void tasks(void) {
#if MINOR >= 11
    FIELD(future_loop, Task, loop);
    FIELD(set_mask, PySetObject, mask);
    FIELD(set_table, PySetObject, table);
#endif
#if MINOR >= 13
    DEBUG(thread_tid, thread_state.native_thread_id);
#elif MINOR >= 11
    FIELD(thread_tid, PyThreadState, native_thread_id);
    FIELD(thread_dict, PyThreadState, dict);
#endif
#if MINOR == 13
    /* It is the first field after the public ones. */
    _Static_assert(offsetof(_PyThreadStateImpl, asyncio_running_loop) == sizeof(PyThreadState), "");
    DEBUG(thread_loop, thread_state.size);
#endif
#if MINOR >= 11 && MINOR <= 13
    FIELD(future_callback, Task, callback);
    FIELD(future_callbacks, Task, callbacks);
    FIELD(future_state, Task, state);
    FIELD(task_awaits, Task, awaits);
    FIELD(task_coroutine, Task, coroutine);
    FIELD(task_name, Task, name);
    VALUE(task_size, sizeof(Task));
    FIELD(function_name, PyFunctionObject, func_qualname);
    FIELD(function_closure, PyFunctionObject, func_closure);
    FIELD(builtin_self, PyCFunctionObject, m_self);
    FIELD(tuple_items, PyTupleObject, ob_item);
    FIELD(list_items, PyListObject, ob_item);
#endif
}

static void debug_offsets(void) {
#if MINOR >= 13
    DEBUG(runtime_interpreters, runtime_state.interpreters_head);
    DEBUG(interpreter_next, interpreter_state.next);
    DEBUG(interpreter_threads, interpreter_state.threads_head);
    DEBUG(interpreter_gil, interpreter_state.ceval_gil);
    DEBUG(thread_interpreter, thread_state.interp);
    DEBUG(thread_next, thread_state.next);
    DEBUG(thread_id, thread_state.thread_id);
    DEBUG(thread_frame, thread_state.current_frame);
    DEBUG(frame_previous, interpreter_frame.previous);
    DEBUG(frame_code, interpreter_frame.executable);
    DEBUG(frame_instruction, interpreter_frame.instr_ptr);
    DEBUG(frame_entry, interpreter_frame.owner);
    DEBUG(object_type, pyobject.ob_type);
    DEBUG(code_name, code_object.qualname);
    DEBUG(code_file, code_object.filename);
    DEBUG(code_line_table, code_object.linetable);
    DEBUG(code_first_line, code_object.firstlineno);
    DEBUG(code_bytecode, code_object.co_code_adaptive);
    DEBUG(bytes_length, bytes_object.ob_size);
    DEBUG(bytes_data, bytes_object.ob_sval);
    DEBUG(string_length, unicode_object.length);
    DEBUG(string_state, unicode_object.state);
    DEBUG(string_ascii_data, unicode_object.asciiobject_size);
#endif
#if MINOR >= 14
    DEBUG(interpreter_code_generation, interpreter_state.code_object_generation);
    DEBUG(frame_bytecode_copy, interpreter_frame.tlbc_index);
    DEBUG(code_bytecode_copies, code_object.co_tlbc);
#endif
#if MINOR >= 15
    DEBUG(thread_base_frame, thread_state.base_frame);
    DEBUG(string_compact_data, unicode_object.compactunicodeobject_size);
#endif
}

int main(void) {
    threads();
    gil();
    frames();
    objects();
    dictionaries();
    instances();
    integers();
    modules();
    coroutines();
    tasks();
    debug_offsets();
    return 0;
}
