#include "codec/files/growing/npy_stack.h"

#include "codec/files/file_format.h"
#include "codec/value/json.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

typedef struct {
    char text[PATH_MAX + sizeof "jsonl"];
} lines_path;

static lines_path lines_path_of(const char *path) {
    lines_path out;
    assert(strlen(path) >= strlen(".npy"));
    snprintf(out.text, sizeof out.text, "%.*sjsonl", (int)(strlen(path) - strlen("npy")), path);
    return out;
}

mc_status mc_npy_stack_check_absent(const char *path, mc_error *err) {
    MC_TRY(mc_growing_file_check_absent(path, err));
    return mc_growing_file_check_absent(lines_path_of(path).text, err);
}

/* A number's tensor points into `x`. */
static mc_status as_row(mc_value *x, mc_tensor *row, mc_error *err) {
    if (x->kind == MC_TENSOR) {
        *row = *x->tensor;
    } else if (x->kind == MC_INT || x->kind == MC_REAL || x->kind == MC_SINGLE) {
        MC_TRY(mc_tensor_init(row, x->kind == MC_INT ? MC_INT64 : MC_FLOAT64, 0, NULL, err));
        row->data.data = (uint8_t *)&x->integer;
    } else {
        return mc_fail(err, MC_UNSUPPORTED,
                       ".npy holds tensors or numbers, and the result is %s; use .mcrec",
                       mc_value_kind_name(*x));
    }
    if (!mc_dtype_numpy(row->dtype))
        return mc_fail(err, MC_UNSUPPORTED, ".npy cannot hold %s; use .mcrec",
                       mc_dtype_name(row->dtype));
    if (row->ndim == MC_TENSOR_DIMS)
        return mc_fail(err, MC_UNSUPPORTED, "a row has at most %d dimensions", MC_TENSOR_DIMS - 1);
    return MC_OK;
}

static mc_status check_row(const mc_tensor *whole, const mc_tensor *row, mc_error *err) {
    mc_tensor wanted = {.dtype = whole->dtype, .ndim = whole->ndim - 1};
    size_t shape_bytes = (size_t)wanted.ndim * sizeof *wanted.shape;
    memcpy(wanted.shape, whole->shape + 1, shape_bytes);
    if (row->dtype == wanted.dtype && row->ndim == wanted.ndim &&
        memcmp(row->shape, wanted.shape, shape_bytes) == 0)
        return MC_OK;
    return mc_fail(err, MC_BAD_ARGUMENT, "its rows are %s, and this message is %s",
                   mc_tensor_text(&wanted).text, mc_tensor_text(row).text);
}

static mc_status create(mc_npy_stack *stack, const char *path, bool overwrite, const mc_tensor *row,
                        mc_error *err) {
    char header[MC_NPY_HEADER_BYTES];
    stack->whole = (mc_tensor){.dtype = row->dtype, .ndim = row->ndim + 1};
    memcpy(stack->whole.shape + 1, row->shape, (size_t)row->ndim * sizeof *row->shape);
    mc_npy_write_header(&stack->whole, sizeof header, header);
    MC_TRY(mc_growing_file_create(&stack->rows, path, overwrite, err));
    MC_TRY(mc_growing_file_add(&stack->rows, header, sizeof header, err));
    return mc_growing_file_create(&stack->lines, lines_path_of(path).text, overwrite, err);
}

static mc_status reopen_rows(mc_npy_stack *stack, const char *path, mc_error *err) {
    FILE *stream;
    mc_tensor_file *file;
    MC_TRY(mc_growing_file_open(&stack->rows, path, &stream, err));
    int fd = fcntl(fileno(stream), F_DUPFD_CLOEXEC, 0);
    fclose(stream);
    MC_TRY(mc_tensor_file_open(fd, path, &file, err));
    bool grows = file->grows;
    if (grows)
        stack->whole = file->entries->tensor;
    mc_tensor_file_close(&file);
    if (grows)
        return MC_OK;
    return mc_file_prefix_error(
        mc_fail(err, MC_BAD_ARGUMENT, "was not written by a pipeline, so it cannot grow"), path,
        err);
}

/* Gives the bytes of the lines that have a row. */
static mc_status reopen_lines(mc_npy_stack *stack, const char *path, int64_t *bytes,
                              mc_error *err) {
    FILE *stream;
    int64_t count = 0, rows = stack->whole.shape[0];
    MC_TRY(mc_growing_file_open(&stack->lines, path, &stream, err));
    for (int byte; count < rows && (byte = getc_unlocked(stream)) != EOF; ++*bytes)
        count += byte == '\n';
    fclose(stream);
    if (count == rows)
        return MC_OK;
    return mc_file_prefix_error(mc_fail(err, MC_BAD_ARGUMENT,
                                        "has %lld lines, and its .npy has %lld rows",
                                        (long long)count, (long long)rows),
                                path, err);
}

static mc_status reopen(mc_npy_stack *stack, const char *path, mc_error *err) {
    int64_t line_bytes = 0;
    MC_TRY(reopen_rows(stack, path, err));
    MC_TRY(reopen_lines(stack, lines_path_of(path).text, &line_bytes, err));
    int64_t row_bytes = MC_NPY_HEADER_BYTES + (int64_t)stack->whole.data.size;
    MC_TRY(mc_growing_file_cut(&stack->rows, row_bytes, err));
    return mc_growing_file_cut(&stack->lines, line_bytes, err);
}

mc_status mc_npy_stack_reopen(mc_npy_stack *stack, const char *path, mc_error *err) {
    mc_status status = reopen(stack, path, err);
    if (status)
        mc_npy_stack_close(stack);
    return status;
}

/* The header lies in one page, which the kernel writes whole or not at all. */
static mc_status write_row(mc_npy_stack *stack, mc_bytes data, mc_bytes line, mc_error *err) {
    char header[MC_NPY_HEADER_BYTES];
    mc_tensor grown = stack->whole;
    grown.shape[0]++;
    mc_npy_write_header(&grown, sizeof header, header);
    MC_TRY(mc_growing_file_add(&stack->rows, data.data, data.size, err));
    MC_TRY(mc_growing_file_add(&stack->lines, line.data, line.size, err));
    mc_bytes bytes = {.data = (uint8_t *)header, .size = sizeof header};
    MC_TRY(mc_file_prefix_error(mc_file_write_at(stack->rows.fd, 0, bytes, err), stack->rows.path,
                                err));
    stack->whole = grown;
    return MC_OK;
}

/* With its newline, so that one write adds it. */
static mc_status make_line(mc_value meta, mc_bytes *line, mc_error *err) {
    mc_bytes json = {0};
    if (mc_json_encode(meta.kind ? meta : mc_map_over(NULL, 0), &json, err)) {
        mc_error_prefix(err, "meta");
        return err->code;
    }
    bool has_memory = mc_bytes_alloc(json.size + 1, line);
    if (has_memory) {
        memcpy(line->data, json.data, json.size);
        line->data[json.size] = '\n';
    }
    mc_bytes_unref(&json);
    return has_memory ? MC_OK : mc_fail_memory(err);
}

mc_status mc_npy_stack_add(mc_npy_stack *stack, const char *path, bool overwrite, mc_value x,
                           mc_value meta, mc_error *err) {
    mc_tensor row = {0};
    mc_bytes line = {0};
    bool is_new = !stack->rows.path;
    MC_TRY(mc_file_prefix_error(as_row(&x, &row, err), path, err));
    if (!is_new)
        MC_TRY(mc_file_prefix_error(check_row(&stack->whole, &row, err), path, err));
    MC_TRY(mc_file_prefix_error(make_line(meta, &line, err), path, err));
    mc_status status = is_new ? create(stack, path, overwrite, &row, err) : MC_OK;
    if (status == MC_OK)
        status = write_row(stack, row.data, line, err);
    mc_bytes_unref(&line);
    mc_growing_file_end_record(&stack->rows, status);
    mc_growing_file_end_record(&stack->lines, status);
    if (status && is_new) {
        mc_growing_file_remove(&stack->rows);
        mc_growing_file_remove(&stack->lines);
    }
    return status;
}

void mc_npy_stack_suspend(mc_npy_stack *stack) {
    mc_growing_file_suspend(&stack->rows);
    mc_growing_file_suspend(&stack->lines);
}

void mc_npy_stack_close(mc_npy_stack *stack) {
    mc_growing_file_close(&stack->rows);
    mc_growing_file_close(&stack->lines);
}
