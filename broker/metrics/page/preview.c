#include "broker/metrics/page/preview.h"

#include "codec/image/png.h"
#include "codec/tensor/element.h"
#include "codec/value/json.h"

#include <math.h>
#include <stdlib.h>

enum {
    PICTURE_SIDE = 512,
    PLOT_POINTS = 1024,
    MOST_READS = 1 << 22,
    CLIPPED_SHARE = 200 /* one pixel in so many is black, and one white */
};

/* One axis of the tensor, and how it is cut into the preview's cells. */
typedef struct {
    int64_t size, cells;
    int64_t step; /* between the elements that are read */
} axis;

/* The tensor as a picture, whose leading axes are stacked as rows. */
typedef struct {
    const mc_tensor *tensor;
    axis rows, columns;
    int64_t channels;
} grid;

static int64_t divide_up(int64_t count, int64_t by) {
    return (count + by - 1) / by;
}

static axis cut_axis(int64_t size, int64_t most_cells, int64_t most_reads) {
    return (axis){.size = size,
                  .cells = divide_up(size, divide_up(size, most_cells)),
                  .step = divide_up(size, most_reads)};
}

static grid lay_out(const mc_tensor *tensor) {
    int64_t count = mc_tensor_count(tensor), channels = 1;
    int32_t last = tensor->ndim - 1;
    if (tensor->dtype == MC_UINT8 && last >= 2 &&
        (tensor->shape[last] == 3 || tensor->shape[last] == 4))
        channels = tensor->shape[last--];
    while (last >= 0 && tensor->shape[last] == 1)
        last--;
    int64_t columns = last < 0 ? 1 : tensor->shape[last], rows = count / channels / columns;
    bool is_plot = rows == 1 && channels == 1;
    int64_t side_reads = (int64_t)sqrt(MOST_READS / (double)channels);
    return (grid){.tensor = tensor,
                  .rows = cut_axis(rows, PICTURE_SIDE, side_reads),
                  .columns = is_plot ? cut_axis(columns, PLOT_POINTS, MOST_READS)
                                     : cut_axis(columns, PICTURE_SIDE, side_reads),
                  .channels = channels};
}

static int64_t cell_start(axis along, int64_t cell) {
    return cell * along.size / along.cells;
}

static double value_at(const mc_tensor *tensor, int64_t index) {
    const uint8_t *at = tensor->data.data + (size_t)index * mc_dtype_bytes(tensor->dtype);
    if (tensor->dtype != MC_COMPLEX64)
        return mc_load_real(at, tensor->dtype);
    return hypot(mc_load_real(at, MC_FLOAT32), mc_load_real(at + sizeof(float), MC_FLOAT32));
}

/* The greatest, so that a narrow peak stays in view. NaN if none is finite. */
static double cell_value(const grid *from, int64_t row, int64_t column, int64_t channel) {
    int64_t row_end = cell_start(from->rows, row + 1);
    int64_t column_end = cell_start(from->columns, column + 1);
    double greatest = NAN;
    for (int64_t y = cell_start(from->rows, row); y < row_end; y += from->rows.step) {
        for (int64_t x = cell_start(from->columns, column); x < column_end;
             x += from->columns.step) {
            double value =
                value_at(from->tensor, (y * from->columns.size + x) * from->channels + channel);
            greatest = isfinite(value) ? fmax(greatest, value) : greatest;
        }
    }
    return greatest;
}

static mc_status render_plot(const grid *from, mc_arena *arena, mc_bytes *out, mc_error *err) {
    mc_value points = mc_list(arena, (size_t)from->columns.cells);
    for (int64_t column = 0; column < from->columns.cells; column++) {
        double value = cell_value(from, 0, column, 0);
        mc_list_add(&points, isnan(value) ? mc_nil() : mc_real(value));
    }
    MC_TRY(mc_arena_check(arena, err));
    return mc_json_encode(points, out, err);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Without this, one hot pixel would turn a detector's whole image black. A picture that is flat but
 * for a few pixels is left alone, as those are then all that there is to see. */
static void clip_outliers(double *pixels, size_t count, double *scratch) {
    size_t finite = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(pixels[i]))
            scratch[finite++] = pixels[i];
    if (!finite)
        return;
    qsort(scratch, finite, sizeof *scratch, by_value);
    double low = scratch[finite / CLIPPED_SHARE],
           high = scratch[finite - 1 - finite / CLIPPED_SHARE];
    for (size_t i = 0; low < high && i < count; i++)
        pixels[i] = fmin(fmax(pixels[i], low), high);
}

static mc_status render_picture(const grid *from, mc_arena *arena, mc_bytes *out, mc_error *err) {
    int64_t shape[] = {from->rows.cells, from->columns.cells, from->channels};
    mc_tensor small;
    MC_TRY(mc_tensor_init(&small, MC_FLOAT64, MC_COUNT(shape), shape, err));
    size_t count = (size_t)mc_tensor_count(&small);
    double *pixels = mc_arena_alloc(arena, 2 * count, sizeof *pixels), *next = pixels;
    if (!pixels)
        return mc_fail_memory(err);
    for (int64_t row = 0; row < shape[0]; row++)
        for (int64_t column = 0; column < shape[1]; column++)
            for (int64_t channel = 0; channel < shape[2]; channel++)
                *next++ = cell_value(from, row, column, channel);
    clip_outliers(pixels, count, pixels + count);
    small.data = (mc_bytes){.data = (uint8_t *)pixels, .size = count * sizeof *pixels};
    return mc_png_encode(&small, out, err);
}

mc_status mc_preview_render(const mc_tensor *tensor, mc_arena *arena, mc_bytes *out, bool *is_png,
                            mc_error *err) {
    if (tensor->scaling)
        return mc_fail(err, MC_UNSUPPORTED, "scaled float8 has no preview");
    if (mc_tensor_count(tensor) == 0)
        return mc_fail(err, MC_UNSUPPORTED, "the latest message is empty");
    grid from = lay_out(tensor);
    *is_png = from.rows.size > 1 || from.channels > 1;
    return *is_png ? render_picture(&from, arena, out, err) : render_plot(&from, arena, out, err);
}
