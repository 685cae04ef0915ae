/* phases.h: where the results of a transposed convolution belong.
 *
 * Such a layer is an ordinary convolution with a filter for each channel and phase of the stride,
 * and then a copy that gives each phase a pixel of its own. A pixel shuffle is the same copy. With
 * the GEMM's columns ordered [phase][channel], its epilogue can do that copy 16 bytes at a time. */
#pragma once

#include "common/divisor.h"

#include <stdint.h>

enum { CVD_SPREAD_JUMPS = 2 };

/* Index i lies at i * stride, and a further `jump` for each whole `period` in it. */
typedef struct {
    int stride, jumps[CVD_SPREAD_JUMPS];
    cvd_divisor periods[CVD_SPREAD_JUMPS];
} cvd_spread;

CVD_HOST_DEVICE int64_t cvd_spread_at(const cvd_spread *spread, int index)
{
    int64_t place = (int64_t)index * spread->stride;
    for (int i = 0; i < CVD_SPREAD_JUMPS; i++)
        place += (int64_t)cvd_divide((unsigned)index, spread->periods[i]) * spread->jumps[i];
    return place;
}

typedef struct {
    cvd_divisor channels; /* of the output; its value is 0 for an ordinary convolution */
    int pitch;
    cvd_spread pixels, phases; /* their sum is the output's pixel */
} cvd_phases;

/* An element's place in the output is the sum of these two. */
CVD_HOST_DEVICE int64_t cvd_phases_column(const cvd_phases *phases, int column)
{
    const int channel = cvd_divide_off(&column, phases->channels);
    return cvd_spread_at(&phases->phases, column) * phases->pitch + channel;
}

CVD_HOST_DEVICE int64_t cvd_phases_row(const cvd_phases *phases, int pixel)
{
    return cvd_spread_at(&phases->pixels, pixel) * phases->pitch;
}
