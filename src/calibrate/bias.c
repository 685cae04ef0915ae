/* bias.c: bias correction. Rounding errors do not average out where a channel is far from 0 and
 * nearly constant, as many are after a ReLU: each pixel then errs the same way. Shifting the bias
 * cancels that mean error. */
#include "calibrate/calibrate.h"

#include "base/arith.h"
#include "calibrate/observe.h"
#include "calibrate/significant_digits.h"

#include <float.h>
#include <stdlib.h>

enum { MOST_SAMPLES = 32 }; /* means settle quickly */

/* Sums over one channel of a tensor, by type. Saturation is applied to both, or else one sample of
 * huge numbers would shift the bias for all. */
typedef struct {
    double exact[CVD_QUANT_TYPES], rounded[CVD_QUANT_TYPES], count;
} channel_sums;

typedef struct {
    const cvd_scales *scales;
    channel_sums **tensors; /* NULL for those that no dense convolution reads */
} bias_sums;

static void add_plane(channel_sums *sums, const cvd_tensor_scales *tensor, const float *values,
                      int64_t count)
{
    sums->count += (double)count;
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++) {
        const cvd_function rounding = cvd_tensor_quantiser(tensor, type);
        const cvd_quant_range range = cvd_function_range(rounding.kind);
        const float least = range.least * rounding.alpha, most = range.most * rounding.alpha;
        for (int64_t i = 0; i < count; i++) {
            if (values[i] == 0 || isnan(values[i]))
                continue;
            sums->exact[type] += values[i] < least ? least : values[i] > most ? most : values[i];
            sums->rounded[type] += cvd_function_value(rounding, values[i], 0);
        }
    }
}

static void add_tensor(void *context, int tensor, const cvd_shape *shape, const float *values)
{
    const bias_sums *all = context;
    const int64_t channels = shape->dims[1], planes = cvd_max(shape->dims[0], 1) * channels;
    const int64_t pixels = cvd_shape_elements(shape) / planes;
    for (int64_t plane = 0; all->tensors[tensor] && plane < planes; plane++)
        add_plane(&all->tensors[tensor][plane % channels], &all->scales->tensors[tensor],
                  values + plane * pixels, pixels);
}

/* The share of a window's positions along an axis at which this tap reads a pixel, not padding. */
static double share_inside(const cvd_window *window, int axis, int tap, const cvd_shape *input)
{
    const int64_t extent = input->rank == 4 ? input->dims[2 + axis] : 1;
    const int64_t positions = cvd_window_outputs(window, axis, extent);
    int64_t at = (int64_t)tap * window->dilation[axis] - window->pad_before[axis], inside = 0;
    for (int64_t i = 0; i < positions; i++, at += window->stride[axis])
        inside += at >= 0 && at < extent;
    return (double)inside / (double)positions;
}

/* What one tap's rounding takes from a filter's mean sum, if it reads no padding. */
static double tap_loss(const channel_sums *inputs, int64_t channels, cvd_quant_type type,
                       cvd_function rounding, const float *weights, int64_t weight_stride)
{
    double loss = 0;
    for (int64_t c = 0; c < channels; c++) {
        const double weight = weights[c * weight_stride];
        loss += weight * inputs[c].exact[type] -
                cvd_function_value(rounding, weight, 0) * inputs[c].rounded[type];
    }
    return loss / inputs->count;
}

static void shift_biases(cvd_layer_scales *scales, cvd_quant_type type, const cvd_graph *graph,
                         const cvd_layer *conv, const bias_sums *all)
{
    const cvd_window *window = &conv->operation.conv.window;
    const cvd_shape *input = &graph->tensors[conv->inputs[0]].shape;
    const int64_t channels = input->dims[1], taps = (int64_t)window->size[0] * window->size[1];
    const channel_sums *residual = conv->input_count > 1 && cvd_conv_quantises_input(graph, conv, 1)
                                       ? all->tensors[conv->inputs[1]]
                                       : NULL;
    for (int k = 0; k < conv->operation.conv.filters; k++) {
        const float *tap = conv->weights + k * channels * taps;
        double loss =
            residual ? (residual[k].exact[type] - residual[k].rounded[type]) / residual->count : 0;
        for (int r = 0; r < window->size[0]; r++)
            for (int s = 0; s < window->size[1]; s++)
                loss += share_inside(window, 0, r, input) * share_inside(window, 1, s, input) *
                        tap_loss(all->tensors[conv->inputs[0]], channels, type,
                                 cvd_filter_quantiser(scales, type, k), tap++, taps);
        const bool fits = fabs(loss) > FLT_MIN && fabs(loss) < FLT_MAX / 2;
        scales->bias_shifts[type][k] = fits ? cvd_round_to_digits(loss, 3) : 0;
    }
}

static cvd_status allocate_sums(const bias_sums *all, const cvd_graph *graph, cvd_error *err)
{
    bool allocated = all->tensors != NULL;
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        for (int i = 0; allocated && cvd_layer_is_dense_conv(layer) && i < layer->input_count;
             i++) {
            channel_sums **sums = &all->tensors[layer->inputs[i]];
            if (!*sums)
                *sums =
                    calloc((size_t)graph->tensors[layer->inputs[i]].shape.dims[1], sizeof **sums);
            allocated = *sums != NULL;
        }
    }
    if (!allocated)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the channels' means");
    return CVD_OK;
}

cvd_status cvd_fit_bias_shifts(const cvd_calibration *job, cvd_scales *scales, cvd_error *err)
{
    const cvd_graph *graph = job->graph;
    bias_sums all = {scales, calloc((size_t)graph->tensor_count, sizeof(channel_sums *))};
    cvd_status status = allocate_sums(&all, graph, err);
    if (status == CVD_OK)
        status = cvd_observe(job, MOST_SAMPLES, add_tensor, &all, err);
    for (int l = 0; status == CVD_OK && l < graph->layer_count; l++) {
        if (!cvd_layer_is_dense_conv(&graph->layers[l]))
            continue;
        for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
            shift_biases(&scales->layers[l], type, graph, &graph->layers[l], &all);
    }
    for (int t = 0; all.tensors && t < graph->tensor_count; t++)
        free(all.tensors[t]);
    free(all.tensors);
    return status;
}
