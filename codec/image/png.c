#include "codec/image/png.h"

#include "codec/tensor/element.h"

#include <math.h>
#include <png.h>

enum { MOST_SIDE = 1000000 }; /* libpng's own limit */

static mc_status describe(const mc_tensor *tensor, png_image *image, mc_error *err) {
    const int64_t *shape = tensor->shape;
    int32_t ndim = tensor->ndim;
    while (ndim > 2 && *shape == 1)
        shape++, ndim--;
    int64_t channels = ndim == 3 ? shape[2] : 1;
    if (ndim < 2 || ndim > 3 || (channels != 1 && channels != 3 && channels != 4))
        return mc_fail(err, MC_UNSUPPORTED,
                       "a picture is [rows, columns] or [rows, columns, 3 or 4], and this is %s",
                       mc_tensor_text(tensor).text);
    if (shape[0] < 1 || shape[0] > MOST_SIDE || shape[1] < 1 || shape[1] > MOST_SIDE)
        return mc_fail(err, MC_UNSUPPORTED,
                       "a picture has from 1 to %d rows and columns, and this is %s", MOST_SIDE,
                       mc_tensor_text(tensor).text);
    if (tensor->scaling)
        return mc_fail(err, MC_UNSUPPORTED, "a picture would lose the tensor's scales");
    *image = (png_image){.version = PNG_IMAGE_VERSION,
                         .height = (png_uint_32)shape[0],
                         .width = (png_uint_32)shape[1],
                         .format = channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB,
                         .flags = PNG_IMAGE_FLAG_FAST};
    if (channels == 4)
        image->format = PNG_FORMAT_RGBA;
    return MC_OK;
}

/* Halved, so that the difference of any two is finite. */
static double half_value(const mc_tensor *tensor, size_t offset) {
    const uint8_t *at = tensor->data.data + offset;
    if (tensor->dtype != MC_COMPLEX64)
        return mc_load_real(at, tensor->dtype) / 2;
    return hypot(mc_load_real(at, MC_FLOAT32), mc_load_real(at + sizeof(float), MC_FLOAT32)) / 2;
}

static void scale_to_bytes(const mc_tensor *tensor, uint8_t *pixels) {
    size_t step = mc_dtype_bytes(tensor->dtype);
    double least = INFINITY, greatest = -INFINITY;
    for (size_t at = 0; at < tensor->data.size; at += step) {
        double value = half_value(tensor, at);
        least = isfinite(value) && value < least ? value : least;
        greatest = isfinite(value) && value > greatest ? value : greatest;
    }
    for (size_t at = 0; at < tensor->data.size; at += step) {
        double share = (half_value(tensor, at) - least) / (greatest - least);
        *pixels++ = share > 0 ? (uint8_t)lround(fmin(share, 1) * UINT8_MAX) : 0;
    }
}

static mc_status compress_pixels(png_image *image, const uint8_t *pixels, mc_bytes *out,
                                 mc_error *err) {
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(*image);
    if (!mc_bytes_alloc(size, out))
        return mc_fail_memory(err);
    if (png_image_write_to_memory(image, out->data, &size, 0, pixels, 0, NULL)) {
        out->size = size;
        return MC_OK;
    }
    mc_bytes_unref(out);
    return mc_fail(err, MC_FAILED, "cannot make a PNG: %s", image->message);
}

mc_status mc_png_encode(const mc_tensor *tensor, mc_bytes *out, mc_error *err) {
    png_image image;
    mc_bytes pixels;
    MC_TRY(describe(tensor, &image, err));
    if (tensor->dtype == MC_UINT8)
        return compress_pixels(&image, tensor->data.data, out, err);
    if (!mc_bytes_alloc((size_t)mc_tensor_count(tensor), &pixels))
        return mc_fail_memory(err);
    scale_to_bytes(tensor, pixels.data);
    mc_status status = compress_pixels(&image, pixels.data, out, err);
    mc_bytes_unref(&pixels);
    return status;
}
