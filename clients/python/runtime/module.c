/* meshcast._runtime: the C worker, as a Python extension. */
#include <Python.h>

#include "meshcast/version.h"

PyMODINIT_FUNC PyInit__runtime(void);

PyMODINIT_FUNC PyInit__runtime(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "meshcast._runtime",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VERSION", MC_VERSION) < 0)
        Py_CLEAR(module);
    return module;
}
