/* tiling.h: a resample of an image's height and one of its width, in either order, as one pass. */
#pragma once

#include "common/divisor.h"
#include "common/gpu.h"

typedef struct {
    int taps, stride; /* the stride counts the input's elements */
    bool is_height;
} cvd_resize_axis;

typedef struct {
    cvd_resize_axis axes[2];          /* in the order of the layers */
    cvd_divisor packs, width, height; /* an arg max has one thread for all the packs */
    int channels, items;
    int x_image, y_pitch, addend_pitch;
    int addend; /* its value in the step, or -1 */
    bool finds_largest;
} cvd_resize_tiling;

const char *cvd_resize_refusal(const cvd_step *step, const cvd_gpu *gpu);
cvd_resize_tiling cvd_resize_make_tiling(const cvd_step *step);
