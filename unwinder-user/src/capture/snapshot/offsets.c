/* Prints the offsets that only a snapshot needs, from the headers of one CPython. */
#define Py_BUILD_CORE 1
#define NDEBUG 1
#include <Python.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#include <internal/pycore_pystate.h>
#if MINOR >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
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
#if MINOR >= 14
#include <internal/pycore_frame.h>
#include <internal/pycore_interpframe.h>
#endif

#define PUT(name, value) printf("%s %zd\n", #name, (Py_ssize_t)(value))
#define AT(name, type, field) PUT(name, offsetof(type, field))
/* Where the process's own table keeps a value that can move between patch releases. */
#define OWN(name, field) printf("own.%s %zu\n", #name, offsetof(_Py_DebugOffsets, field))

static void dictionaries(void) {
    AT(dict_keys, PyDictObject, ma_keys);
    AT(dict_values, PyDictObject, ma_values);
    AT(keys_count, PyDictKeysObject, dk_nentries);
    AT(keys_indices, PyDictKeysObject, dk_indices);
#if MINOR >= 11
    AT(keys_index_bits, PyDictKeysObject, dk_log2_index_bytes);
    AT(keys_kind, PyDictKeysObject, dk_kind);
    AT(values_items, PyDictValues, values);
#else
    AT(keys_size, PyDictKeysObject, size);
    PUT(values_items, 0);
#endif
}

static void instances(void) {
    AT(type_name, PyTypeObject, tp_name);
    AT(type_size, PyTypeObject, tp_basicsize);
    AT(type_flags, PyTypeObject, tp_flags);
    AT(type_dict_offset, PyTypeObject, tp_dictoffset);
    AT(type_keys, PyHeapTypeObject, ht_cached_keys);
#if MINOR >= 11
    PUT(flag_managed, Py_TPFLAGS_MANAGED_DICT);
#endif
#if MINOR == 12
    PyObject *middle = calloc(16, sizeof(PyObject)) + 8 * sizeof(PyObject);
    PUT(managed_dict, (char *)_PyObject_DictOrValuesPointer(middle) - (char *)middle);
#elif MINOR >= 11
    PUT(managed_dict, MANAGED_DICT_OFFSET);
#endif
#if MINOR == 11
    PyObject *middle = calloc(16, sizeof(PyObject)) + 8 * sizeof(PyObject);
    PUT(managed_values, (char *)_PyObject_ValuesPointer(middle) - (char *)middle);
#elif MINOR >= 13
    PUT(flag_inline, Py_TPFLAGS_INLINE_VALUES);
#endif
}

static void integers(void) {
#if MINOR >= 12
    AT(long_size, PyLongObject, long_value.lv_tag);
    AT(long_digits, PyLongObject, long_value.ob_digit);
    PUT(long_size_shift, _PyLong_NON_SIZE_BITS);
#else
    AT(long_size, PyVarObject, ob_size);
    AT(long_digits, PyLongObject, ob_digit);
    PUT(long_size_shift, 0);
#endif
}

static void coroutines(void) {
#if MINOR >= 14
    OWN(generator_frame, gen_object.gi_iframe);
    OWN(generator_state, gen_object.gi_frame_state);
    OWN(frame_stack, interpreter_frame.stackpointer);
    OWN(node_next, llist_node.next);
    OWN(node_previous, llist_node.prev);
    OWN(set_table, set_object.table);
    OWN(set_mask, set_object.mask);
    PUT(state_delegating, FRAME_SUSPENDED_YIELD_FROM);
    PUT(state_running, FRAME_EXECUTING);
#endif
}

int main(void) {
#if MINOR >= 13
    OWN(interpreter_modules, interpreter_state.imports_modules);
#elif MINOR == 12
    AT(interpreter_modules, PyInterpreterState, imports.modules);
#else
    AT(interpreter_modules, PyInterpreterState, modules);
#endif
#ifdef Py_GIL_DISABLED
    AT(gil_enabled, struct _gil_runtime_state, enabled);
#endif
    dictionaries();
    instances();
    integers();
    coroutines();
    return 0;
}
