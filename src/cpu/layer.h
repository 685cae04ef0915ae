/* layer.h: what the algorithms for convolutions, pools and elementwise layers have in common. */
#pragma once

#include "cpu/runtime/runtime.h"

#include <math.h>

/* One node and its epilogue, tied to their memory. Read-only once bound. */
typedef struct {
    const cvd_kernels *kernels;
    cvd_op op;
    bool count_padding;
    cvd_conv conv; /* shapes and pitches, whatever the operation */
    const float *x, *weights, *bias;
    cvd_cpu_epilogue out;
} cvd_cpu_layer;

static inline float cvd_cpu_least(cvd_activation activation)
{
    return activation == CVD_ACTIVATION_RELU ? 0 : -INFINITY;
}

const char *cvd_cpu_precision_refusal(const cvd_step *step);

/* Functions for an algorithm's table. They take one fp32 node, offer the configuration "plain", and
 * fill a cvd_cpu_layer but for its weights and bias. */
const char *cvd_cpu_layer_refusal(const cvd_step *step, const cvd_device *device);
size_t cvd_cpu_layer_configs(const cvd_step *step, const cvd_device *device,
                             cvd_config out[CVD_MAX_CONFIGS]);
cvd_status cvd_cpu_layer_bind(void *state, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err);

/* The table's fields for an operator's plain kernel, which takes one layer of any size. */
#define CVD_CPU_PLAIN                                                                              \
    .is_baseline = true, .refusal = cvd_cpu_layer_refusal, .configs = cvd_cpu_layer_configs

/* The index of the first node after a convolution and its epilogue. */
int cvd_cpu_conv_end(const cvd_step *step, int node);
/* The refusal of an algorithm that takes one convolution and its epilogue. */
const char *cvd_cpu_conv_refusal(const cvd_step *step);
/* As cvd_cpu_layer_bind, for any node. Inner values are left NULL. */
cvd_cpu_layer cvd_cpu_layer_at(const cvd_step *step, int node, const cvd_binding *binding);

/* The cost model: one thread's time for arithmetic, and the bytes that pass its caches, to seconds
 * on the whole device, which shares the work out as this many equal items. */
double cvd_cpu_estimate_s(const cvd_device *device, double arithmetic_s, double bytes,
                          int64_t items);

/* Part `index` of `total` things shared out evenly starts here. */
static inline int64_t cvd_cpu_share(int64_t total, int64_t parts, int64_t index)
{
    return total * index / parts;
}

/* Where an output pixel's window lies in the input. */
typedef struct {
    const float *image;
    int64_t top, left; /* negative in the padding */
    int64_t p, q;      /* the output pixel */
} cvd_cpu_window;

/* Output pixels are counted through all rows and images. */
static inline cvd_cpu_window cvd_cpu_window_at(const cvd_cpu_layer *layer, int64_t pixel)
{
    const cvd_conv *conv = &layer->conv;
    const int64_t line = pixel / conv->q, p = line % conv->p, q = pixel % conv->q;
    return (cvd_cpu_window){.image = layer->x + line / conv->p * conv->h * conv->w * conv->x_pitch,
                            .top = p * conv->stride_h - conv->pad_top,
                            .left = q * conv->stride_w - conv->pad_left,
                            .p = p,
                            .q = q};
}

/* Moves on to the next output pixel, without a division. */
static inline void cvd_cpu_window_advance(const cvd_conv *conv, cvd_cpu_window *window)
{
    window->left += conv->stride_w;
    if (++window->q < conv->q)
        return;
    window->q = 0;
    window->left = -conv->pad_left;
    window->top += conv->stride_h;
    if (++window->p < conv->p)
        return;
    window->p = 0;
    window->top = -conv->pad_top;
    window->image += (int64_t)conv->h * conv->w * conv->x_pitch;
}

/* The input pixel under tap (r, s); NULL in the padding. */
static inline const float *cvd_cpu_window_tap(const cvd_conv *conv, const cvd_cpu_window *window,
                                              int64_t r, int64_t s)
{
    const int64_t h = window->top + r * conv->dilation_h, w = window->left + s * conv->dilation_w;
    if (h < 0 || h >= conv->h || w < 0 || w >= conv->w)
        return NULL;
    return window->image + (h * conv->w + w) * conv->x_pitch;
}
