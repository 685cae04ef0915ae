/* Fuses a convolution, a batch norm, a residual and an activation into one layer. Each scale, sum
 * and activation is merged into its producer if it is that layer's only consumer. The producer then
 * writes the consumer's tensor, so later readers need no change. */
#include "graph/passes/passes.h"

#include "base/arith.h"
#include "base/hash.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* The layer that writes the tensor, if it has one reader; a graph output counts as a reader. */
static cvd_layer *sole_producer(const cvd_graph *graph, int tensor)
{
    const int producer = cvd_private_producer(graph, tensor);
    return producer == CVD_NO_LAYER || graph->layers[producer].output_count > 1
               ? NULL
               : &graph->layers[producer];
}

/* Whether the layer is of this kind and ends with its bias, so that more arithmetic may follow. */
static bool is_bare(const cvd_layer *layer, cvd_op op)
{
    return layer && layer->operation.op == op && layer->input_count == 1 &&
           layer->operation.activation == CVD_ACTIVATION_NONE;
}

static bool is_bare_conv(const cvd_layer *layer)
{
    return is_bare(layer, CVD_OP_CONV) || is_bare(layer, CVD_OP_CONV3D);
}

void cvd_pass_absorb(cvd_graph *graph, cvd_layer *producer, cvd_layer *consumer)
{
    if (consumer->operation.activation != CVD_ACTIVATION_NONE)
        producer->operation.activation = consumer->operation.activation;
    producer->outputs[0] = consumer->outputs[0];
    graph->tensors[producer->outputs[0]].producer = (int)(producer - graph->layers);
    cvd_layer_release(consumer);
}

/* values[i] = values[i] * gain + offset, rounded once. False if one no longer fits a float. */
static bool rescale(float *values, size_t count, double gain, double offset)
{
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        const double value = values[i] * gain + offset;
        fits &= fabs(value) <= FLT_MAX;
        values[i] = (float)value;
    }
    return fits;
}

static cvd_status fuse_scale(cvd_graph *graph, cvd_layer *producer, cvd_layer *scale,
                             cvd_error *err)
{
    if (!is_bare_conv(producer) && !is_bare(producer, CVD_OP_SCALE))
        return CVD_OK;
    const size_t filters = (size_t)graph->tensors[scale->outputs[0]].shape.dims[1];
    const size_t per_filter = cvd_layer_weight_count(graph, producer) / filters;
    cvd_layer_note_change(producer, cvd_hash_floats(CVD_HASH_START, scale->weights, filters));
    for (size_t k = 0; k < filters; k++)
        if ((producer->weights &&
             !rescale(producer->weights + k * per_filter, per_filter, scale->weights[k], 0)) ||
            !rescale(producer->bias + k, 1, scale->weights[k], scale->bias[k]))
            return cvd_fail(err, CVD_EINVAL,
                            "layer %s: it scales channel %zu of %s past the largest fp32 number",
                            scale->name, k, producer->name);
    producer->normalised |= scale->normalised;
    cvd_pass_absorb(graph, producer, scale);
    return CVD_OK;
}

/* Of two convolutions the deeper takes the sum, so that the shortcut can run early and on its own.
 * Both sides of a sum have one shape, so either suits the other as a residual. */
static void fuse_sum(cvd_graph *graph, cvd_layer *sum, const int *depths)
{
    int side = depths[sum->inputs[1]] > depths[sum->inputs[0]];
    if (!is_bare_conv(sole_producer(graph, sum->inputs[side])))
        side = 1 - side;
    cvd_layer *conv = sole_producer(graph, sum->inputs[side]);
    if (!is_bare_conv(conv))
        return;
    conv->inputs[conv->input_count++] = sum->inputs[1 - side];

    /* The residual may be made after the convolution, which therefore moves to the sum's place. */
    const cvd_layer moved = *conv;
    *conv = *sum;
    *sum = moved;
    cvd_pass_absorb(graph, sum, conv);
}

/* Records the number of layers on the longest path from an input to the tensor. */
static void measure_depth(const cvd_graph *graph, int tensor, int *depths)
{
    const cvd_layer *layer = &graph->layers[graph->tensors[tensor].producer];
    for (int i = 0; i < layer->input_count; i++)
        depths[tensor] = (int)cvd_max(depths[tensor], depths[layer->inputs[i]] + 1);
}

cvd_status cvd_pass_fuse(cvd_graph *graph, cvd_error *err)
{
    int *depths = calloc((size_t)graph->tensor_count + 1, sizeof *depths);
    if (!depths)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for fusing layers");
    cvd_status status = CVD_OK;
    for (int l = 0; l < graph->layer_count && status == CVD_OK; l++) {
        cvd_layer *layer = &graph->layers[l];
        const cvd_layer unfused = *layer;
        cvd_layer *producer = sole_producer(graph, layer->inputs[0]);
        if (layer->operation.op == CVD_OP_IDENTITY && producer &&
            graph->tensors[layer->inputs[0]].storage == graph->tensors[layer->outputs[0]].storage)
            cvd_pass_absorb(graph, producer,
                            layer); /* even after a ReLU, since ReLU twice is ReLU */
        else if (layer->operation.op == CVD_OP_SCALE)
            status = fuse_scale(graph, producer, layer, err);
        else if (layer->operation.op == CVD_OP_ADD)
            fuse_sum(graph, layer, depths);
        for (int i = 0; i < unfused.output_count; i++)
            measure_depth(graph, unfused.outputs[i], depths);
    }
    free(depths);
    return status;
}
