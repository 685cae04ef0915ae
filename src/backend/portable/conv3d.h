/* conv3d.h: a 3-D convolution of any shape, with an item for each output element. */
#pragma once

#include "backend/portable/portable.h"
#include "backend/volume.h"

typedef struct {
    cvd_items items;
    cvd_conv conv;
    cvd_dtype type;
    const void *d_x, *d_residual;    /* the residual may be NULL */
    const float *d_weights, *d_bias; /* [T][R][S][C / groups][K], and [K] */
    void *d_y;
} cvd_direct3d_args;

cvd_portable_bind cvd_direct3d_bind;

CVD_EVERYWHERE void cvd_direct3d_item(const cvd_direct3d_args *a, int64_t item)
{
    const cvd_conv *conv = &a->conv;
    const int64_t pixel = item / conv->k;
    const int k = (int)(item - pixel * conv->k), channels = conv->c / conv->groups;
    const int first_channel = k / (conv->k / conv->groups) * channels;
    const cvd_tap_box box = cvd_box_at(conv, pixel);
    float sum = a->d_bias[k];
    for (int i = 0; i < box.planes.count; i++)
        for (int j = 0; j < box.rows.count; j++) {
            const float *d_weight =
                a->d_weights + cvd_box_tap(conv, &box, i, j) * channels * conv->k + k;
            int64_t at = cvd_box_pixel(conv, &box, i, j) * conv->x_pitch + first_channel;
            for (int s = 0; s < box.columns.count; s++) {
                for (int c = 0; c < channels; c++, d_weight += conv->k)
                    sum += cvd_read_float(a->d_x, a->type, at + c) * *d_weight;
                at += (int64_t)conv->dilation_w * conv->x_pitch;
            }
        }
    if (a->d_residual)
        sum += cvd_read_float(a->d_residual, a->type, pixel * conv->residual_pitch + k);
    cvd_write_float(a->d_y, a->type, pixel * conv->y_pitch + k, sum, conv->activation);
}
