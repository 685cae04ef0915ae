/* Depthwise convolution through volumes. A line of outputs stays in L1 while the 2-D kernel adds to
 * it, once for each plane under its windows. */
#include "backend/volume.h"
#include "backend/weights.h"
#include "base/arith.h"
#include "cpu/conv/depthwise.h"

typedef struct {
    cvd_cpu_layer layer; /* its weights are [T][vector][R][S][lane] */
    const float *zeros;
} volume_depthwise;

static int64_t plane_floats(const cvd_cpu_layer *layer)
{
    return cvd_round_up(layer->conv.k, layer->kernels->lanes) * layer->conv.r * layer->conv.s;
}

static void pack(void *packed, const float *source, const void *context)
{
    const cvd_cpu_layer *layer = context;
    const cvd_conv *conv = &layer->conv;
    const int64_t lanes = layer->kernels->lanes, area = (int64_t)conv->r * conv->s;
    for (int64_t k = 0; k < conv->k; k++) {
        float *to = (float *)packed + k / lanes * lanes * area + k % lanes;
        for (int t = 0; t < conv->t; t++, to += plane_floats(layer))
            for (int64_t tap = 0; tap < area; tap++)
                to[tap * lanes] = *source++;
    }
}

static void slide_line(const volume_depthwise *job, int64_t line)
{
    const cvd_cpu_layer *layer = &job->layer;
    const cvd_conv *conv = &layer->conv;
    const cvd_tap_run planes = cvd_planes_inside(conv, (int)(line / conv->p));
    const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&layer->out, line * conv->q, 0);
    cvd_cpu_depthwise_args slide = {.image = layer->x,
                                    .height = planes.count ? conv->h : 0, /* or it is all padding */
                                    .width = conv->w,
                                    .pitch = conv->x_pitch,
                                    .channels = conv->c,
                                    .top = line % conv->p * conv->stride_h - conv->pad_top,
                                    .left = -conv->pad_left,
                                    .outputs = conv->q,
                                    .r = conv->r,
                                    .s = conv->s,
                                    .stride = conv->stride_w,
                                    .dilation_h = conv->dilation_h,
                                    .dilation_w = conv->dilation_w,
                                    .group = 1,
                                    .weights = layer->weights,
                                    .bias = layer->bias,
                                    .out = out};
    if (planes.count == 0)
        layer->kernels->depthwise(&slide);
    for (int i = 0; i < planes.count; i++) {
        const bool last = i + 1 == planes.count;
        const int64_t plane = planes.at + i * conv->dilation_d;
        slide.image = layer->x + plane * conv->h * conv->w * conv->x_pitch;
        slide.weights = layer->weights + (planes.first + i) * plane_floats(layer);
        slide.out.least = last ? out.least : -INFINITY;
        slide.out.most = last ? out.most : INFINITY;
        slide.out.activation.kind = last ? out.activation.kind : CVD_FN_COPY;
        layer->kernels->depthwise(&slide);
        slide.bias = job->zeros;
        slide.out.residual = out.y;
        slide.out.residual_pitch = out.y_pitch;
    }
}

static void slide_lines(const void *job, int64_t first, int64_t end, int slot)
{
    (void)slot;
    for (int64_t line = first; line < end; line++)
        slide_line(job, line);
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return cvd_conv_is_depthwise(&conv) ? cvd_cpu_conv_refusal(step)
                                        : "needs one filter per channel";
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const double arithmetic_s = (double)cvd_conv_pixels(&conv) * conv.t *
                                cvd_sliding_pixel_s(&conv, cvd_cpu_kernels(device));
    out[0] =
        (cvd_config){.text = "lines",
                     .estimate_s = cvd_cpu_estimate_s(device, arithmetic_s, cvd_step_bytes(step),
                                                      (int64_t)conv.n * conv.p)};
    return 1;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    const cvd_node *node = &step->nodes[0];
    volume_depthwise *job = state;
    cvd_cpu_layer *layer = &job->layer;
    *layer = cvd_cpu_layer_at(step, 0, binding);
    const size_t filters = (size_t)cvd_round_up(layer->conv.k, layer->kernels->lanes);
    const cvd_packing packing = cvd_packing_make(
        node->weights, (size_t)(layer->conv.t * plane_floats(layer)) * sizeof(float), pack, layer,
        "planes of %d sliding lanes", layer->kernels->lanes);
    const void *packed = NULL;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &packed, err));
    layer->weights = packed;
    CVD_TRY(cvd_weight_pool_floats(binding->weights, node->weights, 0, filters, &job->zeros, err));
    return cvd_weight_pool_floats(binding->weights, node->bias, (size_t)layer->conv.k, filters,
                                  &layer->bias, err);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_conv *conv = &((const volume_depthwise *)state)->layer.conv;
    cvd_cpu_loop(stream, (int64_t)conv->n * conv->p,
                 (int64_t)conv->q * conv->c * (1 + cvd_conv_taps(conv) / 8), slide_lines, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_depthwise3d = {
    .name = "depthwise3d",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV3D,
    .in_place = true,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(volume_depthwise),
    .bind = bind,
    .run = run,
};
