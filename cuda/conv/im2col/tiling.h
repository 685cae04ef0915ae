/* tiling.h: how a convolution is cut into matrix products of bounded size. */
#pragma once

#include "common/gpu.h"

typedef struct {
    bool copies;          /* false: the input already is the matrix */
    bool in_wider_buffer; /* so the matrix may start at any multiple of 16 bytes */
    int64_t depth, pitch; /* of a pixel's window, in elements */
    int64_t pixels, slice_pixels, slices;
    size_t matrix_bytes, library_bytes; /* the workspace: one slice, then cuBLASLt's own */
} cvd_im2col_tiling;

/* A sixteenth of the room is the library's. A slice fits the rest, unless one pixel does not. */
cvd_im2col_tiling cvd_im2col_make_tiling(const cvd_step *step, int room_mib);

/* A slice's first pixel. All slices have one size, so the last may overlap the one before. */
int64_t cvd_im2col_slice_start(const cvd_im2col_tiling *tiling, int64_t slice);
