/* volume.h: where a window lies in a volume, for the kernels of conv3d and pool3d on any device. */
#pragma once

#include "backend/step.h"
#include "base/half.h"

/* The taps along one axis that lie in the input. There may be none. */
typedef struct {
    int first, count;
    int at; /* the place of the first in the input */
} cvd_tap_run;

CVD_EVERYWHERE cvd_tap_run cvd_taps_inside(int start, int size, int dilation, int extent)
{
    const int first = start < 0 ? (int)(((int64_t)dilation - 1 - start) / dilation) : 0;
    int end = size;
    if (start + (size - 1) * dilation >= extent)
        end = start < extent ? (extent - 1 - start) / dilation + 1 : 0;
    const cvd_tap_run run = {first, end > first ? end - first : 0, start + first * dilation};
    return run;
}

/* The planes under the windows of an output plane. Planes count through all volumes. */
CVD_EVERYWHERE cvd_tap_run cvd_planes_inside(const cvd_conv *conv, int plane)
{
    const int volume = plane / conv->o;
    const int front = (plane - volume * conv->o) * conv->stride_d - conv->pad_front;
    cvd_tap_run run = cvd_taps_inside(front, conv->t, conv->dilation_d, conv->d);
    run.at += volume * conv->d;
    return run;
}

/* The part of an output pixel's window that lies in the input. */
typedef struct {
    cvd_tap_run planes, rows, columns;
} cvd_tap_box;

CVD_EVERYWHERE cvd_tap_box cvd_box_at(const cvd_conv *conv, int64_t pixel)
{
    /* A GPU divides much faster in 32 bits. */
    const int64_t line = pixel >> 32 ? pixel / conv->q : (uint32_t)pixel / (uint32_t)conv->q;
    const int64_t plane = line >> 32 ? line / conv->p : (uint32_t)line / (uint32_t)conv->p;
    const int top = (int)(line - plane * conv->p) * conv->stride_h - conv->pad_top;
    const int left = (int)(pixel - line * conv->q) * conv->stride_w - conv->pad_left;
    const cvd_tap_box box = {cvd_planes_inside(conv, (int)plane),
                             cvd_taps_inside(top, conv->r, conv->dilation_h, conv->h),
                             cvd_taps_inside(left, conv->s, conv->dilation_w, conv->w)};
    return box;
}

/* The input pixel at the start of row j of plane i of the box. */
CVD_EVERYWHERE int64_t cvd_box_pixel(const cvd_conv *conv, const cvd_tap_box *box, int i, int j)
{
    const int64_t plane = box->planes.at + i * conv->dilation_d;
    return (plane * conv->h + (box->rows.at + j * conv->dilation_h)) * conv->w + box->columns.at;
}

/* That pixel's tap, counting [T][R][S]. */
CVD_EVERYWHERE int64_t cvd_box_tap(const cvd_conv *conv, const cvd_tap_box *box, int i, int j)
{
    return ((int64_t)(box->planes.first + i) * conv->r + box->rows.first + j) * conv->s +
           box->columns.first;
}

/* What a pool's sum is divided by. */
CVD_EVERYWHERE float cvd_box_divisor(const cvd_conv *pool, const cvd_tap_box *box,
                                     cvd_pool_mode mode)
{
    return mode == CVD_POOL_MAX ? 1
           : mode == CVD_POOL_MEAN
               ? (float)box->planes.count * (float)box->rows.count * (float)box->columns.count
               : (float)pool->t * (float)pool->r * (float)pool->s;
}
