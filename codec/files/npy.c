/* NumPy's .npy: a magic string, a version, a length, a Python dict literal, then the items. */
#include "codec/files/file_format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MAGIC_BYTES = sizeof MC_NPY_MAGIC - 1, MAX_HEADER = 1 << 20, NUMPY_DIMS = 64 };

typedef struct {
    const char *descr;
    int fortran_order; /* -1 until it is read, like ndim */
    int ndim;
    int64_t shape[NUMPY_DIMS];
} header;

/* ---- Reading ---- */

static bool take(char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    return true;
}

/* Terminates the string in place. NULL if there is none. */
static const char *take_string(char **at) {
    if (!take(at, "'") && !take(at, "\""))
        return NULL;
    char *start = *at, *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    *end = '\0';
    *at = end + 1;
    return start;
}

static bool take_shape(char **at, header *out) {
    if (!take(at, "("))
        return false;
    for (out->ndim = 0; !take(at, ")"); out->ndim++) {
        if (out->ndim == NUMPY_DIMS || **at < '0' || **at > '9')
            return false;
        errno = 0;
        out->shape[out->ndim] = strtoll(*at, at, 10);
        take(at, "L"); /* Python 2's long */
        if (errno || (!take(at, ",") && **at != ')'))
            return false;
    }
    return true;
}

static bool take_field(char **at, header *out) {
    const char *key = take_string(at);
    if (!key || !take(at, ":"))
        return false;
    if (strcmp(key, "shape") == 0)
        return take_shape(at, out);
    if (strcmp(key, "descr") == 0) {
        out->descr = take_string(at);
        return out->descr != NULL;
    }
    out->fortran_order = take(at, "True");
    return strcmp(key, "fortran_order") == 0 && (out->fortran_order || take(at, "False"));
}

static mc_status parse_dict(char *at, header *out, mc_error *err) {
    if (strstr(at, "'descr': ["))
        return mc_fail(err, MC_UNSUPPORTED,
                       "holds a structured array; save each field as an array of its own");
    *out = (header){.fortran_order = -1, .ndim = -1};
    bool good = take(&at, "{");
    while (good && !take(&at, "}"))
        good = take_field(&at, out) && (take(&at, ",") || *at == '}');
    if (!good || !out->descr || out->fortran_order < 0 || out->ndim < 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "the .npy header is malformed");
    return MC_OK;
}

static mc_status parse_descr(const char *descr, mc_dtype *out, mc_error *err) {
    const char *type = descr + (*descr && strchr("<>|=", *descr));
    if (mc_dtype_parse(type, out))
        return MC_OK;
    if (*type == 'O')
        return mc_fail(err, MC_UNSUPPORTED,
                       "holds an object array, which is a pickle; save an array of numbers");
    if (*type == 'U' || *type == 'S')
        return mc_fail(err, MC_UNSUPPORTED, "holds an array of strings, not of numbers");
    if (*type == 'V' || strcmp(type, "f1") == 0)
        return mc_fail(err, MC_UNSUPPORTED,
                       "holds untyped items ('%.20s'): .npy cannot name bfloat16 or float8, so "
                       "save them as .safetensors",
                       descr);
    return mc_fail(err, MC_UNSUPPORTED, "has the NumPy dtype '%.20s', which is not supported",
                   descr);
}

static mc_status parse_entry(char *text, mc_file_entry *entry, mc_error *err) {
    header fields;
    mc_dtype dtype;
    MC_TRY(parse_dict(text, &fields, err));
    MC_TRY(parse_descr(fields.descr, &dtype, err));
    entry->big_endian = *fields.descr == '>';
    entry->column_major = fields.fortran_order && fields.ndim > 1;
    return mc_tensor_init(&entry->tensor, dtype, fields.ndim, fields.shape, err);
}

/* A stack pads its header to the greatest size, which NumPy needs for no shape of real data. */
static bool is_of_a_stack(const mc_tensor_file *file, const mc_file_entry *entry) {
    return !file->unzip && entry->offset == MC_NPY_HEADER_BYTES && entry->tensor.ndim > 0 &&
           !entry->big_endian && !entry->column_major;
}

/* Rows may have come since it was opened, and what follows the last that the header counts is
 * being written, or was left by a kill. */
static mc_status end_at_last_row(mc_tensor_file *file, int64_t end, mc_error *err) {
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return mc_fail_system("read", err);
    file->size = info.st_size < end ? info.st_size : end;
    return MC_OK;
}

mc_status mc_npy_parse(mc_tensor_file *file, mc_error *err) {
    uint8_t version[2];
    MC_TRY(mc_file_read_at(file, MAGIC_BYTES, version, sizeof version, err));
    if (version[0] < 1 || version[0] > 3)
        return mc_fail(err, MC_UNSUPPORTED, "is .npy version %d, and only 1 to 3 are known",
                       version[0]);
    uint32_t length = 0;
    int length_bytes = version[0] == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes;
    MC_TRY(mc_file_read_at(file, MAGIC_BYTES + 2, &length, length_bytes, err));
    if (length > MAX_HEADER)
        return mc_fail(err, MC_TOO_LARGE, "the .npy header claims %u bytes; the limit is %d",
                       length, MAX_HEADER);

    mc_file_entry *entry = mc_arena_alloc(file->arena, 1, sizeof *entry);
    if (!entry)
        return mc_fail_memory(err);
    *entry = (mc_file_entry){.name = "", .offset = start + length};
    file->entries = entry;
    file->entry_count = 1;

    char *text;
    MC_TRY(mc_file_read_header(file, start, length, &text, err));
    mc_status status = parse_entry(text, entry, err);
    free(text);
    MC_TRY(status);
    int64_t end = entry->offset + (int64_t)entry->tensor.data.size;
    file->grows = is_of_a_stack(file, entry);
    if (file->grows)
        MC_TRY(end_at_last_row(file, end, err));
    return mc_file_check_end(file, end, err);
}

/* ---- Writing ---- */

enum { PREFIX = MAGIC_BYTES + 4 };

size_t mc_npy_write_header(const mc_tensor *tensor, size_t least, char text[MC_NPY_HEADER_BYTES]) {
    int used = PREFIX;
    used += sprintf(text + used, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                    mc_dtype_numpy(tensor->dtype));
    for (int32_t i = 0; i < tensor->ndim; i++)
        used += sprintf(text + used, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    used += sprintf(text + used, "%s), }", tensor->ndim == 1 ? "," : "");
    size_t size = (size_t)(used + 64) / 64 * 64;
    size = size < least ? least : size;
    memset(text + used, ' ', size - used);
    text[size - 1] = '\n';
    const uint8_t prefix[PREFIX] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, size - PREFIX, 0};
    memcpy(text, prefix, sizeof prefix);
    return size;
}

mc_status mc_npy_lay_out(mc_arena *arena, const mc_tensor *tensors, size_t count,
                         mc_file_layout *out, mc_error *err) {
    if (count != 1)
        return mc_fail(err, MC_BAD_ARGUMENT, ".npy holds one tensor, not %zu; use .safetensors",
                       count);
    if (!mc_dtype_numpy(tensors->dtype))
        return mc_fail(err, MC_BAD_ARGUMENT, ".npy cannot hold %s%s; use .safetensors",
                       mc_dtype_name(tensors->dtype), tensors->scaling ? " or its scales" : "");
    char *text = mc_arena_alloc(arena, 1, MC_NPY_HEADER_BYTES);
    mc_bytes *runs = mc_arena_alloc(arena, 2, sizeof *runs);
    if (!text || !runs)
        return mc_fail_memory(err);
    runs[0] = (mc_bytes){.data = (uint8_t *)text, .size = mc_npy_write_header(tensors, 0, text)};
    runs[1] = tensors->data;
    *out = (mc_file_layout){.runs = runs, .count = 2};
    return MC_OK;
}
