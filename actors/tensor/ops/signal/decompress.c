/* It runs on the host. On a GPU worker the result stays there too, until an op reads it. */
#include "codec/compression/decompress.h"
#include "actors/runtime/names.h"
#include "actors/tensor/tensor_op.h"

#include <lz4.h>

typedef struct {
    mc_value x;
    int codec;
    mc_dtype dtype;
    mc_ints shape;
    bool big_endian;
    const char *out;
} arguments;

static const char *const codecs[] = {
    [MC_BSLZ4] = "bslz4", [MC_LZ4] = "lz4", [MC_UNCOMPRESSED] = "none", NULL};

static const mc_param x_param = {.name = "x",
                                 .type = MC_ARG_TENSOR,
                                 .help = "the compressed data; a tensor must be uint8",
                                 .required = true,
                                 .takes_bytes = true};
static const mc_param codec_param = {.name = "codec",
                                     .type = MC_ARG_CHOICE,
                                     .help = "bslz4 (bitshuffle with LZ4), lz4 or none",
                                     .required = true,
                                     .choices = codecs};
static const mc_param dtype_param = {
    .name = "dtype", .type = MC_ARG_DTYPE, .help = "of what was compressed", .required = true};
static const mc_param shape_param = {
    .name = "shape", .type = MC_ARG_INTS, .help = "of what was compressed", .required = true};
static const mc_param big_endian_param = {.name = "big_endian",
                                          .type = MC_ARG_FLAG,
                                          .help = "the elements were big-endian; swap their bytes",
                                          .fallback = {.kind = MC_BOOLEAN}};

/* A run's input that is bytes is the data here, where other ops would take it for a name. */
static mc_status look_up(mc_call *call, const char *name, mc_value *out, mc_error *err) {
    const mc_scope *scope = call->scope;
    *out = scope && !mc_store_find(&scope->made, name) ? mc_map_get(scope->inputs, name) : mc_nil();
    return out->kind == MC_BIN ? MC_OK : mc_names_look_up(call, name, out, err);
}

static mc_status find_bytes(mc_call *call, mc_value x, mc_compressed *input, mc_error *err) {
    if (x.kind == MC_STR)
        MC_TRY(look_up(call, x.bytes, &x, err));
    if (x.kind == MC_BIN) {
        input->data = (const uint8_t *)x.bytes;
        input->size = x.size;
        return MC_OK;
    }
    if (x.kind != MC_TENSOR || x.tensor->dtype != MC_UINT8)
        return mc_fail(err, MC_BAD_ARGUMENT, "x must be bytes or a uint8 tensor, not %s",
                       x.kind == MC_TENSOR ? mc_tensor_text(x.tensor).text : mc_value_kind_name(x));
    mc_tensor tensor = *x.tensor;
    if (tensor.on_device)
        MC_TRY(mc_to_host(call, &tensor, err));
    input->data = tensor.data.data;
    input->size = tensor.data.size;
    return MC_OK;
}

/* The CPU back end's pool spares a large frame its page faults. */
static mc_status allocate_on_host(mc_call *call, mc_tensor *tensor, mc_error *err) {
    if (call->runtime->backend->device == MC_DEVICE_CPU)
        return mc_allocate(call, tensor, err);
    MC_TRY(mc_reserve(call, tensor->data.size, err));
    return mc_tensor_alloc(tensor, call->arena, err);
}

/* A complex number is two numbers. */
static void swap_bytes(mc_tensor *tensor) {
    size_t width = mc_dtype_bytes(tensor->dtype == MC_COMPLEX64 ? MC_FLOAT32 : tensor->dtype);
    mc_swap_bytes(tensor->data.data, tensor->data.size, width);
}

static mc_status body(mc_call *call, const void *bound, mc_tensor *out, mc_error *err) {
    const arguments *args = bound;
    MC_TRY(mc_tensor_init(out, args->dtype, args->shape.count, args->shape.items, err));
    mc_compressed input = {.compression = (mc_compression)args->codec,
                           .array_bytes = out->data.size,
                           .element_bytes = mc_dtype_bytes(args->dtype)};
    MC_TRY(find_bytes(call, args->x, &input, err));
    mc_status status = mc_compressed_check(&input, err);
    if (status == MC_OK) {
        MC_TRY(allocate_on_host(call, out, err));
        status = mc_decompress(&input, out->data.data, err);
    }
    if (status)
        mc_error_prefix(err, "x is not %s of %s",
                        args->codec == MC_UNCOMPRESSED ? "the bytes" : codecs[args->codec],
                        mc_tensor_text(out).text);
    else if (args->big_endian)
        swap_bytes(out);
    return status;
}

/* ---- Samples. Any bytes are the shuffled bits of some array, so nothing is shuffled here. ---- */

static uint8_t *put_number(uint8_t *to, size_t number, int bytes) {
    for (int i = bytes - 1; i >= 0; i--)
        *to++ = (uint8_t)(number >> 8 * i);
    return to;
}

static size_t put_lz4(uint8_t *to, const uint8_t *from, size_t size) {
    return (size_t)LZ4_compress_default((const char *)from, (char *)to, (int)size,
                                        LZ4_compressBound((int)size));
}

static uint8_t *put_framed(uint8_t *to, mc_bytes array, size_t block, size_t tail) {
    to = put_number(put_number(to, array.size, 8), block, 4);
    for (size_t done = 0; done < array.size - tail; done += block) {
        size_t left = array.size - tail - done;
        size_t length = put_lz4(to + 4, array.data + done, left < block ? left : block);
        to = put_number(to, length, 4) + length;
    }
    memcpy(to, array.data + array.size - tail, tail);
    return to + tail;
}

static size_t put_compressed(mc_sampler *sampler, mc_compression codec, const mc_tensor *array,
                             uint8_t *to) {
    mc_bytes data = array->data;
    size_t group = 8 * mc_dtype_bytes(array->dtype);
    size_t block = group * (size_t)MC_SAMPLE_OF(sampler, 1, 5, 16, 35, 512);
    if (codec == MC_BSLZ4 || mc_sample_chance(sampler, 40))
        return (size_t)(put_framed(to, data, block, codec == MC_BSLZ4 ? data.size % group : 0) -
                        to);
    int prefix = (int)MC_SAMPLE_OF(sampler, 0, 4);
    return (size_t)prefix + put_lz4(put_number(to, data.size, prefix), data.data, data.size);
}

static void sample(mc_sample_case *test) {
    mc_sampler *sampler = test->sampler;
    mc_compression codec = (mc_compression)MC_SAMPLE_OF(sampler, MC_BSLZ4, MC_LZ4);
    int64_t shape[] = {mc_sample_int(sampler, 0, 20), mc_sample_int(sampler, 1, 40)};
    mc_dtype dtype = (mc_dtype)mc_sample_int(sampler, 0, MC_DTYPE_COUNT - 1);
    mc_value array = mc_sample_tensor(sampler, dtype, 2, shape);
    int64_t room = 2 * shape[0] * shape[1] * (int64_t)mc_dtype_bytes(dtype) + 64;
    mc_value x = mc_sample_tensor(sampler, MC_UINT8, 1, &room);
    if (!array.kind || !x.kind)
        return;
    size_t size = put_compressed(sampler, codec, array.tensor, x.tensor->data.data);
    size -= mc_sample_chance(sampler, 10);
    x.tensor->data.size = size;
    x.tensor->shape[0] = (int64_t)size;
    mc_sample_give(test, "x",
                   mc_sample_chance(sampler, 50) ? x : mc_bin(x.tensor->data.data, size));
    mc_sample_give(test, "codec", mc_str(codecs[codec]));
    mc_sample_give(test, "dtype", mc_str(mc_dtype_name(dtype)));
    mc_sample_give(test, "shape", mc_int_list(sampler->arena, shape, 2));
}

MC_TENSOR_OP(decompress, 386) = {
    .op = {.name = "decompress",
           .help = "The tensor in a detector's or HDF5's compressed data. It runs on the host.",
           .params = {MC_SLOT(x, x_param), MC_SLOT(codec, codec_param), MC_SLOT(dtype, dtype_param),
                      MC_SLOT(shape, shape_param), MC_SLOT(big_endian, big_endian_param),
                      MC_SLOT(out, mc_param_out)},
           .args_size = sizeof(arguments),
           .why_no_row_rule = "compressed data has no rows"},
    .body = body,
    .sample = sample,
    .no_dry_run = "it runs on the worker's host",
};
