/* Worker: a device, and the loop that serves calls on it. */
#include "clients/python/runtime/runtime.h"

#include "actors/runtime/device.h"
#include "actors/worker/host.h"
#include "codec/base/log.h"
#include "codec/base/log_line.h"
#include "transport/endpoint.h"

#include <czmq.h>

enum { GIL_PATIENCE_S = 2 };

static unsigned forks;

static void count_fork(void) {
    forks++;
}

static void prepare_process(void) {
    zsys_handler_set(NULL); /* or CZMQ takes over SIGINT and SIGTERM */
    mc_log_start();
    pthread_atfork(NULL, NULL, count_fork);
}

void mc_py_worker_exit_if_forked(const mc_py_worker *worker) {
    if (worker->forks == forks)
        return;
    if (PyErr_Occurred())
        PyErr_Print(); /* which exits, after sys.exit */
    else
        PySys_WriteStderr("a process that an op forked must exit, and not return from the op\n");
    Py_Exit(1);
}

void mc_py_worker_end(mc_py_worker *worker) {
    worker->is_stopping = true;
    if (worker->ending[0])
        PyErr_Clear();
    else
        PyErr_Fetch(&worker->ending[0], &worker->ending[1], &worker->ending[2]);
}

/* A handler may use a device that the built-in ops cannot, as when the CUDA module is not
 * installed. They then run on the CPU, and the worker still goes by the handler's device. */
static mc_status open_device(const char *name, int32_t rank, mc_backend **out, mc_error *err) {
    if (mc_device_open(name, rank, out, err) == MC_OK)
        return MC_OK;
    if (strcmp(name, "cpu") == 0 || strcmp(name, "auto") == 0)
        return err->code;
    mc_log_warning("the built-in ops run on the CPU: %s", err->text);
    MC_TRY(mc_device_open("cpu", rank, out, err));
    snprintf((*out)->name, sizeof(*out)->name, "%s", name);
    return MC_OK;
}

/* Worker(device, mesh, rank) */
static PyObject *worker_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *device, *mesh;
    int rank;
    mc_error err;
    (void)keywords;
    if (!PyArg_ParseTuple(args, "szi", &device, &mesh, &rank))
        return NULL;
    if (mc_log_configure(NULL, NULL, &err))
        return mc_py_raise(&err);
    pthread_once(&once, prepare_process);
    mc_log_as(mesh, rank);
    mc_py_worker *self = (mc_py_worker *)PyType_GenericAlloc(type, 0);
    if (!self || open_device(device, rank, &self->backend, &err) == MC_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return mc_py_raise(&err);
}

/* A GPU stays open: PyTorch and CuPy keep memory that is tied to its stream. */
static void worker_dealloc(PyObject *object) {
    mc_backend *backend = ((mc_py_worker *)object)->backend;
    if (backend && !backend->stream)
        backend->destroy(backend);
    mc_py_free(object);
}

/* Python runs a signal's handler only when its main thread asks. */
static bool goes_on(void *context, bool is_woken) {
    mc_py_worker *self = context;
    if (is_woken) {
        PyEval_RestoreThread(self->thread);
        if (PyErr_CheckSignals() < 0)
            mc_py_worker_end(self);
        self->thread = PyEval_SaveThread();
    }
    return !self->is_stopping;
}

/* Shows where the handler is stuck. One that holds the GIL never lets that happen, so a timer kills
 * the process. */
static void show_stacks(void *context) {
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;
    (void)context;
    if (timer_create(CLOCK_MONOTONIC, &kill, &timer) != 0 ||
        timer_settime(timer, 0, &(struct itimerspec){.it_value = {GIL_PATIENCE_S}}, NULL) != 0)
        return;
    PyGILState_Ensure();
    PyObject *faulthandler = PyImport_ImportModule("faulthandler");
    if (faulthandler && mc_stderr_is_open())
        PyObject_CallMethod(faulthandler, "dump_traceback", "i", STDERR_FILENO);
}

static bool read_key(const char *text, mc_curve_key *out) {
    if (*text && strlen(text) != MC_KEY_CHARACTERS) {
        PyErr_SetString(PyExc_ValueError, "a key has 40 characters");
        return false;
    }
    snprintf(out->text, sizeof out->text, "%s", text);
    return true;
}

static PyObject *serve(mc_py_worker *self, const mc_worker_options *options,
                       const mc_worker_host *host) {
    mc_error err;
    self->forks = forks;
    self->thread = PyEval_SaveThread();
    mc_status status = mc_worker_run_hosted(options, self->backend, host, &err);
    mc_log_flush();
    PyEval_RestoreThread(self->thread);
    if (self->ending[0]) {
        PyErr_Restore(self->ending[0], self->ending[1], self->ending[2]);
        memset(self->ending, 0, sizeof self->ending);
        return NULL;
    }
    return status ? mc_py_raise(&err) : Py_NewRef(Py_None);
}

/* run(actors, endpoint, mesh, rank, (public, secret, broker), stop_fd, wake_fd) */
static PyObject *worker_run(PyObject *object, PyObject *args) {
    mc_py_worker *self = (mc_py_worker *)object;
    mc_worker_options options = {0};
    mc_worker_host host = {.goes_on = goes_on, .before_exit = show_stacks, .context = self};
    mc_endpoint_text in_full;
    const char *keys[3];
    PyObject *actors;
    mc_error err;
    if (!PyArg_ParseTuple(args, "O!szi(yyy)ii", &PyList_Type, &actors, &options.endpoint,
                          &options.mesh, &options.rank, &keys[0], &keys[1], &keys[2],
                          &options.stop_fd, &host.wake_fd) ||
        !read_key(keys[0], &options.keys.own.public_key) ||
        !read_key(keys[1], &options.keys.own.secret_key) ||
        !read_key(keys[2], &options.keys.server))
        return NULL;
    if (mc_endpoint_check_connect(options.endpoint, &err))
        return PyErr_Format(PyExc_ValueError, "cannot connect: %s", err.text);
    options.endpoint = mc_endpoint_in_full(options.endpoint, &in_full);
    mc_arena *arena = mc_arena_new();
    if (!arena)
        return PyErr_NoMemory();
    PyObject *result =
        mc_py_actors_read(self, actors, arena, &host.actors) ? serve(self, &options, &host) : NULL;
    mc_arena_destroy(&arena);
    return result;
}

/* Has `run` return once the running call has ended. False if there is no reason to wait for that
 * call: it has been aborted, or this was asked before. */
static PyObject *worker_stop(PyObject *object, PyObject *unused) {
    mc_py_worker *self = (mc_py_worker *)object;
    mc_error why;
    (void)unused;
    bool was_stopping = atomic_exchange(&self->is_stopping, true);
    bool is_aborted = self->current && mc_call_check(self->current, &why);
    return PyBool_FromLong(!was_stopping && !is_aborted);
}

static PyObject *get_device(PyObject *object, void *unused) {
    const char *name = ((mc_py_worker *)object)->backend->name;
    (void)unused;
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "replace");
}

static PyObject *get_stream(PyObject *object, void *unused) {
    (void)unused;
    return PyLong_FromVoidPtr(((mc_py_worker *)object)->backend->stream);
}

static PyMethodDef methods[] = {
    {"run", worker_run, METH_VARARGS, NULL}, {"stop", worker_stop, METH_NOARGS, NULL}, {0}};

static PyGetSetDef attributes[] = {
    {.name = "device", .get = get_device}, {.name = "stream", .get = get_stream}, {0}};

static PyType_Slot slots[] = {{Py_tp_new, worker_new},
                              {Py_tp_dealloc, worker_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_getset, attributes},
                              {0}};

PyType_Spec mc_py_worker_spec = {.name = "meshcast._runtime.Worker",
                                 .basicsize = sizeof(mc_py_worker),
                                 .flags = Py_TPFLAGS_DEFAULT,
                                 .slots = slots};
