/* Python objects as values. msgpack's own types are read here. For any other the library's
 * `simplify` gives a tuple, whose first item names one of the forms below. */
#include "clients/python/runtime/runtime.h"

#include "actors/runtime/memory.h"
#include "codec/msgpack/message.h"
#include "transport/shm/shm_pool.h"

/* The rest of a record's depth is for what lies around a result, and inside a tensor. */
enum { MOST_DEPTH = MC_MAX_DEPTH - 4, VALUES_PER_TENSOR = 32 };

typedef struct {
    mc_arena *arena;
    mc_call *call; /* these two are NULL for a plain value */
    PyObject *library;
    bool is_sent;
    size_t values;
} converter;

static bool convert(converter *with, PyObject *object, int depth, mc_value *out);

static bool succeeded(mc_status status, const mc_error *err) {
    if (status)
        mc_py_raise(err);
    return status == MC_OK;
}

static bool has_memory(const converter *with) {
    mc_error err;
    return succeeded(mc_arena_check(with->arena, &err), &err);
}

static mc_status make_room(converter *with, size_t values, int depth, mc_error *err) {
    with->values += values;
    if (values && depth >= MOST_DEPTH)
        return mc_fail(err, MC_TOO_LARGE, "the result nests more than %d deep", MOST_DEPTH);
    if (with->values > MC_MAX_VALUES)
        return mc_fail(err, MC_TOO_LARGE, "the result has more than %d values", MC_MAX_VALUES);
    return MC_OK;
}

/* ---- Plain values ---- */

static bool from_integer(PyObject *object, mc_value *out) {
    int overflow;
    *out = mc_int(PyLong_AsLongLongAndOverflow(object, &overflow));
    if (overflow > 0)
        *out = (mc_value){.kind = MC_BIG, .big = PyLong_AsUnsignedLongLong(object)};
    if (overflow >= 0 && !PyErr_Occurred())
        return true;
    PyErr_SetString(PyExc_OverflowError, "an integer must fit in 64 bits");
    return false;
}

static bool from_text(const converter *with, PyObject *object, mc_kind kind, mc_value *out) {
    Py_ssize_t size = kind == MC_STR ? 0 : PyBytes_Size(object);
    const char *bytes =
        kind == MC_STR ? PyUnicode_AsUTF8AndSize(object, &size) : PyBytes_AsString(object);
    if (!bytes)
        return false;
    if (size > UINT32_MAX)
        return succeeded(MC_TOO_LARGE,
                         &(mc_error){MC_TOO_LARGE, "a string or bytes must be under 4 GiB"});
    *out = (mc_value){.kind = kind,
                      .size = (uint32_t)size,
                      .bytes = mc_arena_text(with->arena, bytes, (size_t)size)};
    return has_memory(with);
}

/* Converting an item may run Python code, which may change the list or the dict. So each item is
 * held meanwhile, and no more are read than there is room for. */
static bool from_sequence(converter *with, PyObject *object, int depth, mc_value *out) {
    Py_ssize_t size = PySequence_Size(object);
    mc_error err;
    if (!succeeded(make_room(with, (size_t)size, depth, &err), &err))
        return false;
    *out = mc_list(with->arena, (size_t)size);
    bool is_read = has_memory(with);
    for (Py_ssize_t i = 0; is_read && i < size; i++) {
        PyObject *item = PySequence_GetItem(object, i);
        mc_value value;
        is_read = item && convert(with, item, depth + 1, &value);
        if (is_read)
            mc_list_add(out, value);
        Py_XDECREF(item);
    }
    return is_read;
}

static bool from_dict(converter *with, PyObject *object, int depth, mc_value *out) {
    Py_ssize_t size = PyDict_Size(object), at = 0;
    PyObject *key, *item;
    mc_error err;
    if (!succeeded(make_room(with, 2 * (size_t)size, depth, &err), &err))
        return false;
    *out = mc_map(with->arena, (size_t)size);
    bool is_read = has_memory(with);
    while (is_read && out->size < size && PyDict_Next(object, &at, &key, &item)) {
        mc_pair pair;
        Py_INCREF(key);
        Py_INCREF(item);
        is_read =
            convert(with, key, depth + 1, &pair.key) && convert(with, item, depth + 1, &pair.value);
        if (is_read)
            mc_map_add_pair(out, pair);
        Py_DECREF(key);
        Py_DECREF(item);
    }
    return is_read;
}

/* ---- Tensors ---- */

/* False if there is no room in shared memory. */
static bool share(mc_bytes from, mc_bytes *out) {
    if (mc_shm_find_unwritten(from, out))
        return true;
    if (!mc_shm_alloc(from.size, out))
        return false;
    memcpy(out->data, from.data, from.size);
    return true;
}

static mc_status copy_data(const converter *with, mc_tensor *tensor, mc_error *err) {
    const mc_broker_calls *broker = with->call->runtime->broker;
    mc_bytes from = tensor->data;
    if (tensor->on_device)
        MC_TRY(mc_py_copy_on_gpu(with->call, from, &tensor->data, err));
    else if (!with->is_sent || !broker->shares_memory || !share(from, &tensor->data))
        MC_TRY(mc_py_copy_on_host(with->call, from, &tensor->data, err));
    return mc_arena_adopt(with->arena, tensor->data, err);
}

/* ("array", dtype, a contiguous NumPy array) or ("capsule", dtype, one of DLPack on the GPU) */
static bool from_dense(converter *with, PyObject *form, mc_tensor *out) {
    const char *kind, *dtype_name;
    PyObject *memory;
    mc_dtype dtype;
    mc_error err;
    if (!PyArg_ParseTuple(form, "ssO", &kind, &dtype_name, &memory) ||
        !succeeded(mc_as_dtype(mc_str(dtype_name), "dtype", &dtype, &err), &err))
        return false;
    bool is_viewed =
        strcmp(kind, "array") == 0
            ? mc_py_view_array(memory, dtype, out)
            : mc_py_view_capsule(memory, dtype, with->call->runtime->backend->device, out);
    return is_viewed && succeeded(make_room(with, VALUES_PER_TENSOR, 0, &err), &err) &&
           succeeded(copy_data(with, out, &err), &err);
}

static mc_status attach_scales(mc_call *call, mc_tensor *tensor, bool is_inverse,
                               const int64_t block[2], mc_tensor *scales, mc_error *err) {
    if (tensor->on_device || scales->on_device) { /* a tensor lies in one place */
        MC_TRY(mc_upload(call, tensor, err));
        MC_TRY(mc_upload(call, scales, err));
    }
    return mc_tensor_attach_scales(tensor, is_inverse ? MC_SCALE_INV : MC_SCALE, block, scales,
                                   err);
}

/* ("scaled", data, block, is_inverse, scales), with data and scales in the forms above */
static bool from_scaled(converter *with, PyObject *form, mc_tensor *out) {
    const char *kind;
    PyObject *data_form, *scales_form;
    long long rows, columns;
    int is_inverse;
    mc_tensor scales;
    mc_error err;
    if (!PyArg_ParseTuple(form, "sO(LL)pO", &kind, &data_form, &rows, &columns, &is_inverse,
                          &scales_form) ||
        !from_dense(with, data_form, out) || !from_dense(with, scales_form, &scales))
        return false;
    int64_t block[] = {rows, columns};
    return succeeded(attach_scales(with->call, out, is_inverse, block, &scales, &err), &err);
}

/* Besides the tensors' forms: ("plain", value) and ("extension", its type byte and payload). */
static bool from_form(converter *with, PyObject *form, int depth, mc_value *out) {
    PyObject *kind = PyTuple_GetItem(form, 0), *first = kind ? PyTuple_GetItem(form, 1) : NULL;
    mc_tensor tensor;
    if (!first)
        return false;
    if (PyUnicode_CompareWithASCIIString(kind, "plain") == 0)
        return convert(with, first, depth, out);
    if (PyUnicode_CompareWithASCIIString(kind, "extension") == 0)
        return from_text(with, first, MC_EXT, out);
    bool is_scaled = PyUnicode_CompareWithASCIIString(kind, "scaled") == 0;
    if (!(is_scaled ? from_scaled : from_dense)(with, form, &tensor))
        return false;
    *out = mc_tensor_value(with->arena, &tensor);
    return has_memory(with);
}

static bool from_other(converter *with, PyObject *object, int depth, mc_value *out) {
    if (!with->library) {
        PyErr_Format(PyExc_TypeError, "cannot send %R", object);
        return false;
    }
    PyObject *form = PyObject_CallMethod(with->library, "simplify", "(O)", object);
    bool is_read = form && from_form(with, form, depth, out);
    Py_XDECREF(form);
    return is_read;
}

static bool convert(converter *with, PyObject *object, int depth, mc_value *out) {
    if (object == Py_None)
        *out = mc_nil();
    else if (PyBool_Check(object))
        *out = mc_bool(object == Py_True);
    else if (PyUnicode_Check(object))
        return from_text(with, object, MC_STR, out);
    else if (PyLong_Check(object))
        return from_integer(object, out);
    else if (PyDict_CheckExact(object))
        return from_dict(with, object, depth, out);
    else if (PyList_CheckExact(object) || PyTuple_CheckExact(object))
        return from_sequence(with, object, depth, out);
    else if (PyBytes_Check(object))
        return from_text(with, object, MC_BIN, out);
    else if (PyFloat_Check(object))
        *out = mc_real(PyFloat_AsDouble(object));
    else
        return from_other(with, object, depth, out);
    return true;
}

bool mc_py_to_value(mc_call *call, const mc_py_library *library, PyObject *object, bool is_sent,
                    mc_value *out) {
    converter with = {
        .arena = call->arena, .call = call, .library = library->object, .is_sent = is_sent};
    return convert(&with, object, 0, out);
}

bool mc_py_to_plain_value(mc_arena *arena, PyObject *object, mc_value *out) {
    return convert(&(converter){.arena = arena}, object, 0, out);
}
