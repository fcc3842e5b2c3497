/* Values as Python objects. */
#include "clients/python/runtime/runtime.h"

#include "actors/runtime/memory.h"
#include "transport/shm/shm_pool.h"

typedef struct {
    mc_call *call;
    const mc_py_library *library;
    mc_py_taking taking;
} converter;

/* Replaces the tensor's data by a reference to bytes that only Python will use. Shared memory is
 * mapped again, privately: the kernel then copies just the pages that the handler writes. */
static mc_status make_private(mc_call *call, mc_tensor *tensor, bool may_take, bool is_on_gpu,
                              mc_error *err) {
    mc_bytes data = tensor->data;
    bool is_usable =
        data.owner && data.size && (uintptr_t)data.data % mc_dtype_bytes(tensor->dtype) == 0;
    if (is_usable && data.owner->mapped) {
        if (mc_shm_copy_on_write(data, &tensor->data))
            return MC_OK;
    } else if (is_usable && may_take && __atomic_load_n(&data.owner->refs, __ATOMIC_ACQUIRE) == 1) {
        mc_bytes_ref(data);
        return MC_OK;
    }
    return (is_on_gpu ? mc_py_copy_on_gpu : mc_py_copy_on_host)(call, data, &tensor->data, err);
}

static PyObject *from_dense(const converter *with, mc_tensor tensor, bool may_take,
                            mc_device_index device) {
    mc_error err;
    if (make_private(with->call, &tensor, may_take, device != MC_DEVICE_CPU, &err))
        return mc_py_raise(&err);
    return PyObject_CallMethod(with->library->object, "array", "N",
                               mc_py_tensor_new(&tensor, device));
}

/* Moves it to the GPU or the host, whichever the library works on. */
static mc_status place(const converter *with, mc_tensor *tensor, mc_error *err) {
    if (with->library->needs_device)
        return mc_upload(with->call, tensor, err);
    if (!tensor->on_device || with->library->takes_device)
        return MC_OK;
    PyThreadState *thread = PyEval_SaveThread();
    mc_status status = mc_to_host(with->call, tensor, err);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *from_tensor(const converter *with, const mc_tensor *given) {
    mc_device_index device = with->call->runtime->backend->device;
    mc_tensor tensor = *given;
    mc_error err;
    if (device != MC_DEVICE_CPU && place(with, &tensor, &err))
        return mc_py_raise(&err);
    bool may_take = tensor.on_device != given->on_device || with->taking == MC_PY_TAKE_FRAMES ||
                    (with->taking == MC_PY_TAKE_RESULTS && tensor.on_device);
    if (!tensor.on_device)
        device = MC_DEVICE_CPU;
    PyObject *data = from_dense(with, tensor, may_take, device);
    if (!data || !tensor.scaling)
        return data;
    return PyObject_CallMethod(with->library->object, "scaled", "N(LL)sN", data,
                               (long long)tensor.block[0], (long long)tensor.block[1],
                               mc_scaling_name(tensor.scaling),
                               from_dense(with, mc_tensor_scales(&tensor), may_take, device));
}

static PyObject *convert(const converter *with, mc_value value);

static PyObject *from_list(const converter *with, mc_value value) {
    PyObject *list = PyList_New(0); /* not sized: Python code may look at it before it is full */
    for (uint32_t i = 0; list && i < value.size; i++) {
        PyObject *item = convert(with, value.items[i]);
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *from_map(const converter *with, mc_value value) {
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict && i < value.size; i++) {
        PyObject *key = convert(with, value.pairs[i].key);
        PyObject *item = key ? convert(with, value.pairs[i].value) : NULL;
        if (!item || PyDict_SetItem(dict, key, item) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *convert(const converter *with, mc_value value) {
    switch (value.kind) {
    case MC_NIL:
        return Py_NewRef(Py_None);
    case MC_BOOLEAN:
        return PyBool_FromLong(value.boolean);
    case MC_INT:
        return PyLong_FromLongLong(value.integer);
    case MC_BIG:
        return PyLong_FromUnsignedLongLong(value.big);
    case MC_REAL:
    case MC_SINGLE:
        return PyFloat_FromDouble(value.real);
    case MC_STR:
        return PyUnicode_FromStringAndSize(value.bytes, value.size);
    case MC_BIN:
        return PyBytes_FromStringAndSize(value.bytes, value.size);
    case MC_EXT:
        return PyObject_CallMethod(with->library->object, "extension", "iy#",
                                   (int)(int8_t)value.bytes[0], value.bytes + 1,
                                   (Py_ssize_t)value.size - 1);
    case MC_LIST:
        return from_list(with, value);
    case MC_MAP:
        return from_map(with, value);
    case MC_TENSOR:
        return from_tensor(with, value.tensor);
    case MC_PACKED: /* only the broker has those */
        break;
    }
    abort();
}

PyObject *mc_py_from_value(mc_call *call, const mc_py_library *library, mc_value value,
                           mc_py_taking taking) {
    return convert(&(converter){.call = call, .library = library, .taking = taking}, value);
}
