/* A tensor as a picture, to look at. */
#ifndef MC_CODEC_IMAGE_PNG_H
#define MC_CODEC_IMAGE_PNG_H

#include "codec/tensor/tensor.h"

/* Encodes [rows, columns] in grey, or [rows, columns, 1, 3 or 4] as grey, RGB or RGBA, after any
 * leading axes of size 1. uint8 stays as it is. Other dtypes are scaled to 8 bits, with the least
 * finite value black and the greatest white; NaN is black, and a complex value is its magnitude.
 *
 * Gives one reference. It reads and compresses every element, so it is not for the routing thread.
 */
mc_status mc_png_encode(const mc_tensor *tensor, mc_bytes *out, mc_error *err);

#endif
