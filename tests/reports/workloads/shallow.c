/* An extension module with native work that perf can follow: three leaves under two callers. */
#include <Python.h>
#include <time.h>

#define LEAF(name, step)                             \
    __attribute__((noipa)) long name(long rounds) {  \
        volatile long value = 1;                     \
        while (rounds--) value = step;               \
        return value;                                \
    }

LEAF(add, value + 3)
LEAF(mix, value ^ (value >> 3))
LEAF(halve, value / 2)

/* The rounds vary, so that no sampling period can keep step with them. */
static long rounds(void) {
    static unsigned state = 1;
    state = state * 1103515245 + 12345;
    return 1000000 + (state >> 12);
}

__attribute__((noipa)) long first(void) { return add(3 * rounds()) + mix(rounds()); }
__attribute__((noipa)) long second(void) { return mix(rounds()) + halve(rounds()); }

static PyObject *work(PyObject *module, PyObject *milliseconds) {
    clock_t end = clock() + PyLong_AsLong(milliseconds) * (CLOCKS_PER_SEC / 1000);
    while (clock() < end) {
        first();
        second();
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"work", work, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "shallow", .m_methods = methods};

PyMODINIT_FUNC PyInit_shallow(void) { return PyModule_Create(&module); }
