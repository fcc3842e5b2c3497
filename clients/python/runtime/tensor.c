/* Tensor: memory of ours, for an array library to view. And the reverse, views of theirs. */
#include "clients/python/runtime/runtime.h"

#include "actors/runtime/convert.h"
#include "clients/python/runtime/interchange.h"

_Static_assert(sizeof(intptr_t) == sizeof(int64_t), "NumPy's shapes are read as ours");

typedef struct {
    PyObject base;
    mc_tensor tensor;
    mc_device_index device;
    mc_numpy_array for_numpy;
} tensor_object;

/* What a consumer of DLPack holds. It may outlive the Tensor, and the interpreter. */
typedef struct {
    mc_dlpack_tensor dlpack;
    mc_tensor tensor;
    int64_t strides[MC_TENSOR_DIMS];
} exported;

/* NumPy's letter for it. bfloat16 and float8 pass as integers of their width, which every version
 * of every library can take, and Python views those. */
static char kind_of(mc_dtype dtype) {
    const char *type = mc_dtype_numpy(dtype);
    if (type)
        return type[1];
    return mc_dtype_bytes(dtype) == 1 ? 'u' : 'i';
}

static uint8_t dlpack_code(char kind) {
    static const uint8_t codes[] = {['i'] = MC_DLPACK_INT,
                                    ['u'] = MC_DLPACK_UINT,
                                    ['f'] = MC_DLPACK_FLOAT,
                                    ['c'] = MC_DLPACK_COMPLEX,
                                    ['b'] = MC_DLPACK_BOOL};
    return codes[(uint8_t)kind];
}

/* ---- Ours ---- */

PyObject *mc_py_tensor_new(const mc_tensor *tensor, mc_device_index device) {
    tensor_object *self = (tensor_object *)PyType_GenericAlloc(mc_py_tensor_type, 0);
    if (!self) {
        mc_buffer_unref(tensor->data.owner);
        return NULL;
    }
    self->tensor = *tensor;
    self->device = device;
    self->for_numpy = (mc_numpy_array){.two = 2,
                                       .ndim = tensor->ndim,
                                       .kind = kind_of(tensor->dtype),
                                       .item_bytes = (int)mc_dtype_bytes(tensor->dtype),
                                       .flags = MC_NUMPY_CONTIGUOUS | MC_NUMPY_ALIGNED |
                                                MC_NUMPY_NOT_SWAPPED | MC_NUMPY_WRITABLE,
                                       .shape = (intptr_t *)self->tensor.shape,
                                       .data = tensor->data.data};
    return (PyObject *)self;
}

static void tensor_dealloc(PyObject *object) {
    mc_bytes_unref(&((tensor_object *)object)->tensor.data);
    mc_py_free(object);
}

/* The array that NumPy makes of it holds the Tensor. */
static PyObject *get_array_struct(PyObject *object, void *unused) {
    tensor_object *self = (tensor_object *)object;
    (void)unused;
    if (self->device != MC_DEVICE_CPU)
        return PyErr_Format(PyExc_TypeError, "NumPy cannot view a tensor on cuda:%d", self->device);
    return PyCapsule_New(&self->for_numpy, NULL, NULL);
}

static PyObject *get_dtype(PyObject *object, void *unused) {
    (void)unused;
    return PyUnicode_FromString(mc_dtype_name(((tensor_object *)object)->tensor.dtype));
}

static PyObject *get_device(PyObject *object, void *unused) {
    (void)unused;
    return PyLong_FromLong(((tensor_object *)object)->device);
}

static void delete_exported(mc_dlpack_tensor *dlpack) {
    mc_bytes_unref(&((exported *)dlpack)->tensor.data);
    free(dlpack);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void close_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, MC_DLPACK_CAPSULE))
        delete_exported(PyCapsule_GetPointer(capsule, MC_DLPACK_CAPSULE));
}

static PyObject *tensor_capsule(PyObject *object, PyObject *unused) {
    tensor_object *self = (tensor_object *)object;
    exported *made = malloc(sizeof *made);
    bool is_on_gpu = self->device != MC_DEVICE_CPU;
    (void)unused;
    if (!made)
        return PyErr_NoMemory();
    *made = (exported){.dlpack = {.data = self->tensor.data.data,
                                  .device_type = is_on_gpu ? MC_DLPACK_CUDA : MC_DLPACK_CPU,
                                  .device_id = is_on_gpu ? self->device : 0,
                                  .ndim = self->tensor.ndim,
                                  .code = dlpack_code(self->for_numpy.kind),
                                  .bits = (uint8_t)(8 * self->for_numpy.item_bytes),
                                  .lanes = 1,
                                  .shape = made->tensor.shape,
                                  .strides = made->strides,
                                  .deleter = delete_exported},
                       .tensor = self->tensor};
    mc_dense_strides(&made->tensor, made->strides);
    mc_bytes_ref(made->tensor.data);
    PyObject *capsule = PyCapsule_New(made, MC_DLPACK_CAPSULE, close_capsule);
    if (!capsule)
        delete_exported(&made->dlpack);
    return capsule;
}

static PyMethodDef methods[] = {{"capsule", tensor_capsule, METH_NOARGS, NULL}, {0}};

static PyGetSetDef attributes[] = {{.name = "__array_struct__", .get = get_array_struct},
                                   {.name = "dtype", .get = get_dtype},
                                   {.name = "device", .get = get_device},
                                   {0}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, tensor_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, attributes}, {0}};

PyType_Spec mc_py_tensor_spec = {.name = "meshcast._runtime.Tensor",
                                 .basicsize = sizeof(tensor_object),
                                 .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                 .slots = slots};

/* ---- Theirs ---- */

static bool view(mc_dtype dtype, int32_t ndim, const int64_t *shape, void *data, mc_tensor *out) {
    mc_error err;
    if (mc_tensor_init(out, dtype, ndim, shape, &err)) {
        mc_py_raise(&err);
        return false;
    }
    out->data.data = data;
    return true;
}

static bool refuse(const char *why) {
    PyErr_SetString(PyExc_BufferError, why);
    return false;
}

bool mc_py_view_array(PyObject *array, mc_dtype dtype, mc_tensor *out) {
    PyObject *capsule = PyObject_GetAttrString(array, "__array_struct__");
    const mc_numpy_array *read = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    bool is_viewed = read != NULL;
    if (read &&
        (read->item_bytes != (int)mc_dtype_bytes(dtype) || !(read->flags & MC_NUMPY_CONTIGUOUS)))
        is_viewed = refuse("the array is not contiguous, or not of the dtype that it names");
    if (is_viewed)
        is_viewed = view(dtype, read->ndim, (const int64_t *)read->shape, read->data, out);
    Py_XDECREF(capsule);
    return is_viewed;
}

static bool is_contiguous(const mc_tensor *tensor, const int64_t *strides) {
    for (int32_t i = 0; strides && tensor->data.size && i < tensor->ndim; i++)
        if (tensor->shape[i] > 1 && strides[i] != mc_tensor_span(tensor, i + 1, tensor->ndim))
            return false;
    return true;
}

/* The capsule is left as it is, so its maker frees it. */
bool mc_py_view_capsule(PyObject *capsule, mc_dtype dtype, mc_device_index device, mc_tensor *out) {
    const mc_dlpack_tensor *read = PyCapsule_GetPointer(capsule, MC_DLPACK_CAPSULE);
    if (!read)
        return false;
    if (read->device_type != MC_DLPACK_CUDA || read->device_id != device)
        return refuse("the tensor is not on this worker's GPU");
    if (!view(dtype, read->ndim, read->shape, (uint8_t *)read->data + read->byte_offset, out))
        return false;
    out->on_device = true;
    if (read->bits != 8 * mc_dtype_bytes(dtype) || read->lanes != 1 ||
        !is_contiguous(out, read->strides))
        return refuse("the tensor is not contiguous, or not of the dtype that it names");
    return true;
}

/* ---- Copies ---- */

mc_status mc_py_copy_on_host(mc_call *call, mc_bytes from, mc_bytes *out, mc_error *err) {
    mc_backend *backend = call->runtime->backend;
    if (backend->device != MC_DEVICE_CPU)
        return mc_bytes_copy(from.data, from.size, out) ? MC_OK : mc_fail_memory(err);
    MC_TRY(backend->alloc(backend, from.size, out, err));
    if (from.size)
        memcpy(out->data, from.data, from.size);
    return MC_OK;
}

mc_status mc_py_copy_on_gpu(mc_call *call, mc_bytes from, mc_bytes *out, mc_error *err) {
    mc_backend *backend = call->runtime->backend;
    MC_TRY(backend->alloc(backend, from.size, out, err));
    mc_tensor source = {.dtype = MC_UINT8, .data = from}, copy = {.dtype = MC_UINT8, .data = *out};
    mc_status status = mc_copy_elements(call, &source, 0, &copy, 0, (int64_t)from.size, err);
    if (status)
        mc_bytes_unref(out);
    return status;
}
