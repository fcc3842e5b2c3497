#include "clients/python/runtime/runtime.h"

#include "codec/base/log.h"
#include "meshcast/version.h"
#include "transport/endpoint.h"

PyTypeObject *mc_py_worker_type, *mc_py_call_type, *mc_py_tensor_type;

PyObject *mc_py_raise(const mc_error *error) {
    PyObject *results = PyImport_ImportModule("meshcast._results");
    PyObject *raised = results ? PyObject_CallMethod(results, "Error", "ss",
                                                     mc_status_name(error->code), error->text)
                               : NULL;
    if (raised)
        PyErr_SetObject((PyObject *)Py_TYPE(raised), raised);
    Py_XDECREF(raised);
    Py_XDECREF(results);
    return NULL;
}

void mc_py_free(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

/* Waits for the lines to be written, unless nobody reads them. */
static PyObject *log_error(PyObject *module, PyObject *text) {
    (void)module;
    const char *utf8 = PyUnicode_AsUTF8AndSize(text, NULL);
    if (!utf8)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    for (const char *line = utf8; *line;) {
        size_t size = strcspn(line, "\n");
        mc_log_error("%.*s", (int)size, line);
        line += size + (line[size] == '\n');
    }
    mc_log_flush();
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *is_private(PyObject *module, PyObject *endpoint) {
    (void)module;
    const char *utf8 = PyUnicode_AsUTF8AndSize(endpoint, NULL);
    return utf8 ? PyBool_FromLong(mc_endpoint_is_private(utf8)) : NULL;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out) {
    *out = (PyTypeObject *)PyType_FromSpec(spec);
    return *out && PyModule_AddType(module, *out) == 0;
}

PyMODINIT_FUNC PyInit__runtime(void);

PyMODINIT_FUNC PyInit__runtime(void) {
    static PyMethodDef functions[] = {
        {"log_error", log_error, METH_O, NULL}, {"is_private", is_private, METH_O, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "meshcast._runtime",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VERSION", MC_VERSION) == 0 &&
        add_type(module, &mc_py_worker_spec, &mc_py_worker_type) &&
        add_type(module, &mc_py_call_spec, &mc_py_call_type) &&
        add_type(module, &mc_py_tensor_spec, &mc_py_tensor_type))
        return module;
    Py_XDECREF(module);
    return NULL;
}
