/* tiling.h: a 3-D convolution of a few channels, as a copy and a 2-D convolution.
 *
 * A step of the implicit GEMM takes 128 bytes of channels, which a first layer would leave nearly
 * empty. So the taps along the depth and the width are first moved into the channels, as [C][T][S],
 * and only those along the height remain for the GEMM. */
#pragma once

#include "common/divisor.h"
#include "conv/hopper/igemm/tiling.h"

/* The copy's result is [output planes][H][Q][pitch]. */
typedef struct {
    cvd_conv conv;
    int channels, pitch, pixels;
    cvd_divisor q, h, o, t, s;
} cvd_unfolding;

/* The input's place under the first tap of one of the result's pixels, perhaps in the padding. */
typedef struct {
    int64_t offset;
    int d, w;
} cvd_unfolded_pixel;

CVD_HOST_DEVICE cvd_unfolded_pixel cvd_unfolded_pixel_at(const cvd_unfolding *u, int pixel)
{
    const cvd_conv *conv = &u->conv;
    const int w = cvd_divide_off(&pixel, u->q) * conv->stride_w - conv->pad_left;
    const int h = cvd_divide_off(&pixel, u->h);
    const int d = cvd_divide_off(&pixel, u->o) * conv->stride_d - conv->pad_front;
    const cvd_unfolded_pixel at = {
        ((((int64_t)pixel * conv->d + d) * conv->h + h) * conv->w + w) * conv->x_pitch, d, w};
    return at;
}

/* The input's element that a channel of that pixel holds, or -1 for a zero. */
CVD_HOST_DEVICE int64_t cvd_unfolded_source(const cvd_unfolding *u, cvd_unfolded_pixel at,
                                            int channel)
{
    const cvd_conv *conv = &u->conv;
    const int across = cvd_divide_off(&channel, u->s) * conv->dilation_w;
    const int back = cvd_divide_off(&channel, u->t) * conv->dilation_d;
    const bool inside = (channel < conv->c) & ((unsigned)(at.d + back) < (unsigned)conv->d) &
                        ((unsigned)(at.w + across) < (unsigned)conv->w);
    const int64_t pixels = (int64_t)back * (conv->h * conv->w) + across;
    return inside ? at.offset + pixels * conv->x_pitch + channel : -1;
}

typedef struct {
    cvd_unfolding copy;
    cvd_step flat; /* the step with the copy's result as its input, and planes as its images */
    cvd_fused_gemm gemm;
} cvd_unfolded;

/* For a step that is not refused. */
void cvd_step_unfolded(const cvd_step *step, cvd_unfolded *out);

const char *cvd_unfolded_refusal(const cvd_step *step, const cvd_gpu *gpu);
/* These are configurations of the implicit GEMM for `flat`. */
size_t cvd_unfolded_configs(const cvd_step *step, const cvd_gpu *gpu,
                            cvd_config out[CVD_MAX_CONFIGS]);
