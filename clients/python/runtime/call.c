/* Call: what a Handler uses to serve one request, or the several of a batch. A handler may keep its
 * `ctx`, or pass it to another thread, so each method first checks that it may still run. */
#include "clients/python/runtime/runtime.h"

#include "actors/builtin/builtin.h"
#include "actors/runtime/device.h"
#include "actors/runtime/names.h"
#include "actors/tensor/tensor_op.h"
#include "codec/protocol/worker_link.h"

#include <pthread.h>

typedef struct {
    PyObject base;
    mc_call *call; /* NULL once it has ended */
    const mc_py_op *row;
    mc_batch_member *members;
    size_t count;
    pthread_t thread;
    mc_error *failure; /* of the whole call */
    bool saw_stop;     /* `aborted` was true only because the worker is stopping */
    bool was_aborted;  /* when it ended */
} call_object;

/* NULL unless the call is running, on this thread. */
static mc_call *running(PyObject *object) {
    call_object *self = (call_object *)object;
    if (self->call && pthread_equal(self->thread, pthread_self()))
        return self->call;
    PyErr_SetString(PyExc_RuntimeError, self->call ? "only the op's own thread may use its ctx.run"
                                                   : "the call of this ctx has ended");
    return NULL;
}

static mc_batch_member *member_at(PyObject *object, PyObject *index) {
    call_object *self = (call_object *)object;
    size_t at = PyLong_AsSize_t(index);
    if (PyErr_Occurred() || !running(object))
        return NULL;
    if (at < self->count)
        return &self->members[at];
    PyErr_SetString(PyExc_IndexError, "the call has no such request");
    return NULL;
}

/* ---- What the request holds ---- */

/* Puts in the `x` that a step omits, or that a rowwise op names. To any other op a text is a text,
 * so the run's own input comes as it is. */
static mc_status with_x(const call_object *self, const mc_batch_member *member, mc_value *args,
                        mc_error *err) {
    mc_call *call = self->call;
    mc_value x = ((const mc_py_bound *)member->bound)->x;
    if (x.kind == MC_STR)
        MC_TRY(mc_names_look_up(call, x.bytes, &x, err));
    if (!x.kind && call->scope && self->row->takes_x && !mc_map_get(*args, "x").kind) {
        x = call->scope->previous;
        if (x.kind == MC_STR)
            x = mc_map_get(call->scope->inputs, x.bytes);
        else if (!x.kind)
            x = call->scope->previous_other;
    }
    if (x.kind)
        *args = mc_map_with(call->arena, *args, "x", x);
    return mc_arena_check(call->arena, err);
}

static PyObject *call_arguments(PyObject *object, PyObject *index) {
    call_object *self = (call_object *)object;
    mc_batch_member *member = member_at(object, index);
    if (!member)
        return NULL;
    if (member->error.code)
        return mc_py_raise(&member->error);
    const mc_py_bound *bound = member->bound;
    mc_value args = member->args.kind ? member->args : mc_map_over(NULL, 0);
    mc_error err;
    if (bound->out)
        args = mc_map_with(self->call->arena, args, "out", mc_nil());
    if (with_x(self, member, &args, &err))
        return mc_py_raise(&err);
    /* Later steps may read a run's inputs again. */
    return mc_py_from_value(self->call, &self->row->library, args,
                            self->call->scope ? MC_PY_TAKE_NONE : MC_PY_TAKE_FRAMES);
}

static PyObject *call_meta(PyObject *object, PyObject *index) {
    call_object *self = (call_object *)object;
    mc_batch_member *member = member_at(object, index);
    if (!member)
        return NULL;
    /* The requests whose rows a rowwise op gets may each have another. */
    if (!member->meta.kind || self->row->op.row_rule)
        return PyDict_New();
    return mc_py_from_value(self->call, &self->row->library, member->meta, MC_PY_TAKE_NONE);
}

/* The cast rank, and the selection's shape. */
static PyObject *call_place(PyObject *object, PyObject *unused) {
    mc_call *call = running(object);
    (void)unused;
    if (!call)
        return NULL;
    mc_value shape = MC_LOCAL_MAP(MC_MESH_DIMS);
    for (int32_t i = 0; i < call->slice->ndim; i++)
        mc_map_add(&shape, call->slice->labels[i], mc_int(call->slice->sizes[i]));
    return Py_BuildValue("iN", call->cast_rank,
                         mc_py_from_value(call, NULL, shape, MC_PY_TAKE_NONE));
}

/* Any thread may ask, at any time. */
static PyObject *call_aborted(PyObject *object, PyObject *unused) {
    call_object *self = (call_object *)object;
    mc_error why;
    (void)unused;
    if (!self->call)
        return PyBool_FromLong(self->was_aborted);
    self->saw_stop |= self->row->worker->is_stopping;
    return PyBool_FromLong(self->saw_stop || mc_call_check(self->call, &why));
}

/* A deep copy of a Context, as dataclasses.asdict makes, is still that of the same call. */
static PyObject *call_deepcopy(PyObject *object, PyObject *memo) {
    (void)memo;
    return Py_NewRef(object);
}

/* ---- Built-in ops ---- */

/* The result goes into an arena of its own, so that what it alone holds can be told by its count of
 * references. */
static PyObject *run_step(const call_object *self, mc_call *step) {
    mc_error err;
    PyThreadState *thread = PyEval_SaveThread();
    mc_status status = mc_call_run(step, &err);
    PyEval_RestoreThread(thread);
    if (status) {
        mc_error_prefix(&err, "tensor.%.60s", step->op);
        return mc_py_raise(&err);
    }
    mc_arena *arena = mc_arena_new();
    if (!arena)
        return PyErr_NoMemory();
    mc_value result = mc_value_copy(arena, step->result);
    mc_arena_destroy(&step->arena);
    step->arena = arena;
    step->device_bytes = self->call->device_bytes;
    if (mc_arena_check(arena, &err))
        return mc_py_raise(&err);
    return mc_py_from_value(step, &self->row->library, result, MC_PY_TAKE_RESULTS);
}

/* run(op, args). Nothing of it stays with the call, so a handler may run any number. */
static PyObject *call_run(PyObject *object, PyObject *args) {
    call_object *self = (call_object *)object;
    mc_actor_set builtin = mc_builtin_actors_with(NULL);
    PyObject *given;
    if (!running(object))
        return NULL;
    mc_call step = *self->call;
    if (!PyArg_ParseTuple(args, "sO", &step.op, &given))
        return NULL;
    step.actors = &builtin;
    step.actor = mc_tensor_actor.name;
    step.drops_result = false;
    step.arena = mc_arena_new();
    if (!step.arena)
        return PyErr_NoMemory();
    PyObject *result = mc_py_to_value(&step, &self->row->library, given, false, &step.args)
                           ? run_step(self, &step)
                           : NULL;
    mc_arena_destroy(&step.arena);
    return result;
}

/* ---- Answers ---- */

static mc_status send_partial(mc_call *call, mc_error *err) {
    const mc_broker_calls *broker = call->runtime->broker;
    if (call->drops_result)
        return mc_call_check(call, err);
    MC_TRY(mc_call_fetch_result(call, err));
    MC_TRY(mc_backend_finish(call->runtime->backend, err));
    return broker->emit(broker->interrupt.context, call->result, err);
}

/* Each value has an arena of its own, so that a stream of any length holds only one. */
static PyObject *call_emit(PyObject *object, PyObject *value) {
    call_object *self = (call_object *)object;
    if (!running(object))
        return NULL;
    mc_call part = *self->call;
    mc_error err = {.code = MC_OK};
    part.arena = mc_arena_new();
    if (!part.arena)
        return PyErr_NoMemory();
    bool is_read = mc_py_to_value(&part, &self->row->library, value, true, &part.result);
    PyThreadState *thread = PyEval_SaveThread();
    mc_status status = is_read ? send_partial(&part, &err) : MC_OK;
    mc_arena_destroy(&part.arena);
    PyEval_RestoreThread(thread);
    if (status)
        return mc_py_raise(&err);
    return is_read ? Py_NewRef(Py_None) : NULL;
}

static mc_status keep_out(mc_call *call, mc_batch_member *member, const char *out, mc_error *err) {
    MC_TRY(mc_as_kind(member->result, "with out, the result", MC_TENSOR, err));
    call->result = member->result;
    MC_TRY(mc_names_put_result(call, out, MC_UNTIL_RUN_ENDS, err));
    member->result = call->result;
    return MC_OK;
}

/* reply(index, result) */
static PyObject *call_reply(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    call_object *self = (call_object *)object;
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "reply takes an index and a result");
    mc_batch_member *member = member_at(object, args[0]);
    if (!member)
        return NULL;
    if (member->error.code)
        return mc_py_raise(&member->error);
    mc_call *call = self->call;
    const char *out = ((const mc_py_bound *)member->bound)->out;
    bool is_sent = !out && !call->scope;
    mc_error err;
    if (is_sent && call->drops_result)
        return Py_NewRef(Py_None);
    if (!mc_py_to_value(call, &self->row->library, args[1], is_sent, &member->result))
        return NULL;
    return out && keep_out(call, member, out, &err) ? mc_py_raise(&err) : Py_NewRef(Py_None);
}

/* fail(index, code, message, detail). With None for the index, the whole call fails. */
static PyObject *call_fail(PyObject *object, PyObject *args) {
    call_object *self = (call_object *)object;
    const char *code, *message, *detail;
    PyObject *index;
    if (!running(object) || !PyArg_ParseTuple(args, "Ossz", &index, &code, &message, &detail))
        return NULL;
    mc_batch_member *member = index == Py_None ? NULL : member_at(object, index);
    if (PyErr_Occurred())
        return NULL;
    mc_error_set(member ? &member->error : self->failure, mc_status_from_name(code), "%s", message);
    *(member ? &member->error_detail : &self->call->error_detail) =
        mc_error_detail_copy(self->call->arena, detail);
    return Py_NewRef(Py_None);
}

/* ---- Serving ---- */

/* A Handler turns every other exception into a failure, unless that fails too. */
static void take_exception(const mc_py_op *row, mc_error *err) {
    if (PyErr_ExceptionMatches(PyExc_SystemExit) ||
        PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        mc_py_worker_end(row->worker);
        mc_error_set(err, MC_WORKER_LOST, "the worker is stopping");
    } else {
        PyErr_WriteUnraisable(row->serve);
        mc_error_set(err, MC_FAILED, "the op failed, and so did the report of that");
    }
}

static void serve(call_object *self, mc_error *err) {
    const mc_py_op *row = self->row;
    mc_error why;
    row->worker->current = self->call;
    PyObject *outcome = PyObject_CallFunction(row->serve, "On", self, (Py_ssize_t)self->count);
    mc_py_worker_exit_if_forked(row->worker);
    if (!outcome)
        take_exception(row, err);
    else if (self->saw_stop) /* so its result may be only a part */
        mc_error_set(err, MC_WORKER_LOST, "the worker is stopping");
    Py_XDECREF(outcome);
    if (Py_REFCNT((PyObject *)self) > 1)
        self->was_aborted = self->saw_stop || mc_call_check(self->call, &why);
    self->call = NULL;
    row->worker->current = NULL;
}

mc_status mc_py_handle_batch(mc_call *call, const mc_op *op, mc_batch_member *members, size_t count,
                             mc_error *err) {
    const mc_py_op *row = (const mc_py_op *)op;
    err->code = MC_OK;
    PyEval_RestoreThread(row->worker->thread);
    call_object *self = (call_object *)PyType_GenericAlloc(mc_py_call_type, 0);
    if (self) {
        self->call = call;
        self->row = row;
        self->members = members;
        self->count = count;
        self->thread = pthread_self();
        self->failure = err;
        serve(self, err);
        Py_DECREF(self);
    } else {
        take_exception(row, err);
    }
    row->worker->thread = PyEval_SaveThread();
    return err->code;
}

mc_status mc_py_handle(mc_call *call, const mc_op *op, void *bound, mc_error *err) {
    mc_batch_member member = {.args = call->args, .meta = call->meta, .bound = bound};
    MC_TRY(mc_py_handle_batch(call, op, &member, 1, err));
    call->result = member.result;
    if (member.error.code) {
        *err = member.error;
        call->error_detail = member.error_detail;
    }
    return member.error.code;
}

static PyMethodDef methods[] = {
    {"arguments", call_arguments, METH_O, NULL},
    {"meta", call_meta, METH_O, NULL},
    {"place", call_place, METH_NOARGS, NULL},
    {"aborted", call_aborted, METH_NOARGS, NULL},
    {"__deepcopy__", call_deepcopy, METH_O, NULL},
    {"run", call_run, METH_VARARGS, NULL},
    {"emit", call_emit, METH_O, NULL},
    {"reply", (PyCFunction)(void (*)(void))call_reply, METH_FASTCALL, NULL},
    {"fail", call_fail, METH_VARARGS, NULL},
    {0}};

static PyType_Slot slots[] = {{Py_tp_dealloc, mc_py_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec mc_py_call_spec = {.name = "meshcast._runtime.Call",
                               .basicsize = sizeof(call_object),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};
