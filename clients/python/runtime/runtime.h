/* meshcast._runtime: the C worker, hosted by a Python process.
 *
 * The thread that calls Worker.run is the worker's compute thread. It gives up the GIL, and takes
 * it again only to run a Python op, so heartbeats, aborts and built-in ops never wait for Python.
 * An op is served by its Handler (_handler.py), which works on the call through a Call.
 *
 * Unless it says otherwise, a function here needs the GIL, gives a new reference, and reports a
 * failure as Python does: by NULL or false, with an exception set.
 *
 * Do not use Py_RETURN_NONE: with 3.12's headers it takes no reference, which 3.10 and 3.11 need.
 */
#ifndef MC_CLIENTS_PYTHON_RUNTIME_RUNTIME_H
#define MC_CLIENTS_PYTHON_RUNTIME_RUNTIME_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "actors/runtime/op.h"

#include <stdatomic.h>

/* ---- module.c ---- */

extern PyTypeObject *mc_py_worker_type, *mc_py_call_type, *mc_py_tensor_type;

/* Raises it as a meshcast.Error, and gives NULL. */
PyObject *mc_py_raise(const mc_error *error);

/* Ends a type's tp_dealloc. */
void mc_py_free(PyObject *object);

/* ---- worker.c ---- */

typedef struct {
    PyObject base;
    mc_backend *backend;
    PyThreadState *thread; /* of the compute thread, while it is without the GIL */
    mc_call *current;      /* the call that a Python op is serving, or NULL */
    atomic_bool is_stopping;
    PyObject *ending[3]; /* the exception that ended the worker, as PyErr_Fetch gives it */
    unsigned forks;      /* how many had led to this process when it began to serve */
} mc_py_worker;

extern PyType_Spec mc_py_worker_spec;

/* Takes the exception that is set, for Worker.run to raise, and has the worker stop. */
void mc_py_worker_end(mc_py_worker *worker);

/* Exits if this process is a child that a handler forked: it has none of the worker's threads. */
void mc_py_worker_exit_if_forked(const mc_py_worker *worker);

/* ---- actor.c ---- */

/* How an actor's values look in Python (_libraries.py). Its references are borrowed. */
typedef struct {
    PyObject *object;
    bool takes_device; /* a tensor that is on the GPU stays there */
    bool needs_device; /* every tensor goes there */
} mc_py_library;

typedef struct {
    mc_op op;
    mc_py_worker *worker;
    PyObject *serve; /* borrowed */
    mc_py_library library;
    bool takes_x;
} mc_py_op;

/* What mc_op_bind reads for a Python op. Its Handler checks the other arguments. */
typedef struct {
    mc_value x;      /* of a rowwise op */
    const char *out; /* unless the op has an argument of that name */
} mc_py_bound;

/* Reads a list of (name, library, handlers), which must outlive the actors, as must `arena`. The
 * result has the built-in actors too, but for one whose name a Python actor has taken. */
bool mc_py_actors_read(mc_py_worker *worker, PyObject *list, mc_arena *arena, mc_actor_set *out);

/* ---- call.c ---- */

extern PyType_Spec mc_py_call_spec;

/* Every Python actor's `handle` and `handle_batch`. They are called without the GIL. */
mc_status mc_py_handle(mc_call *call, const mc_op *op, void *bound, mc_error *err);
mc_status mc_py_handle_batch(mc_call *call, const mc_op *op, mc_batch_member *members, size_t count,
                             mc_error *err);

/* ---- to_python.c ---- */

/* Python may write to any array that it is given, so it gets memory that nothing else reads. This
 * says which of a value's tensors nobody will read again, and so need no copy. */
typedef enum {
    MC_PY_TAKE_NONE,
    MC_PY_TAKE_FRAMES, /* those of a message */
    MC_PY_TAKE_RESULTS /* those that the back end allocated */
} mc_py_taking;

PyObject *mc_py_from_value(mc_call *call, const mc_py_library *library, mc_value value,
                           mc_py_taking taking);

/* ---- from_python.c ---- */

/* Copies the object into call->arena, so the handler is then free to change it. With `is_sent`
 * its large arrays go straight into the shared memory that carries them to the broker. */
bool mc_py_to_value(mc_call *call, const mc_py_library *library, PyObject *object, bool is_sent,
                    mc_value *out);

/* The same for a value without tensors. */
bool mc_py_to_plain_value(mc_arena *arena, PyObject *object, mc_value *out);

/* ---- tensor.c ---- */

extern PyType_Spec mc_py_tensor_spec;

/* A Tensor, which NumPy and DLPack's consumers can view. It takes the reference to the data, also
 * on failure, and leaves the scales out. `device` is where the data lies. */
PyObject *mc_py_tensor_new(const mc_tensor *tensor, mc_device_index device);

/* The shape and the memory of a contiguous NumPy array or a DLPack capsule, read as `dtype`, which
 * has the width of its elements. The memory is borrowed from the object. */
bool mc_py_view_array(PyObject *array, mc_dtype dtype, mc_tensor *out);
bool mc_py_view_capsule(PyObject *capsule, mc_dtype dtype, mc_device_index device, mc_tensor *out);

/* These need no GIL. Host memory is pooled where the back end is the CPU; on a GPU the copy is
 * queued on the worker's stream. Each gives one reference. */
mc_status mc_py_copy_on_host(mc_call *call, mc_bytes from, mc_bytes *out, mc_error *err);
mc_status mc_py_copy_on_gpu(mc_call *call, mc_bytes from, mc_bytes *out, mc_error *err);

#endif
