/* tensor_map.h: TMA descriptors of activations. A box is `rows` pixels by 128 bytes of channels,
 * swizzled in shared memory. Whatever lies outside the tensor reads as zero. */
#pragma once

#include "runtime/runtime.h"

#include <cuda.h>

/* An operand's floats are rounded to tf32 as they are loaded; tensor cores would truncate. A band
 * of results or residuals in 8 bits is only 64 bytes wide, and not swizzled. */
enum cvd_map_use { CVD_MAP_OPERAND, CVD_MAP_BAND };

/* The view as a matrix with a row per pixel. */
cvd_status cvd_tensor_map_2d(CUtensorMap *out, cvd_map_use use, const cvd_view *view, void *d_data,
                             int rows, cvd_error *err);

/* The input of a convolution with a depth, as one such matrix for each volume. */
cvd_status cvd_tensor_map_volumes(CUtensorMap *out, const cvd_view *view, void *d_data,
                                  const cvd_conv *conv, int rows, cvd_error *err);

/* A convolution's input, with padding and stride applied: a row per output pixel. The map has
 * rank 5 if the convolution has a depth. */
cvd_status cvd_tensor_map_im2col(CUtensorMap *out, const cvd_view *view, void *d_data,
                                 const cvd_conv *conv, int rows, cvd_error *err);
