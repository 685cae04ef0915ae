#include "engine/shared_weights.h"

#include <stdlib.h>
#include <string.h>

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const cvd_layer *const *)a)->name, (*(const cvd_layer *const *)b)->name);
}

static bool same_floats(const float *a, const float *b, size_t count)
{
    return a == b || (a && b && memcmp(a, b, count * sizeof *a) == 0);
}

/* Padding may depend on the input's size, and the packings that depend on it say so by name. */
static bool same_filters(const cvd_operation *a, const cvd_operation *b)
{
    const cvd_window *x = &a->conv.window, *y = &b->conv.window;
    for (int axis = 0; axis < 2; axis++)
        if (x->size[axis] != y->size[axis] || x->stride[axis] != y->stride[axis] ||
            x->dilation[axis] != y->dilation[axis])
            return false;
    return a->conv.filters == b->conv.filters && a->conv.groups == b->conv.groups;
}

static float input_scale(const cvd_graph *graph, const cvd_layer *layer)
{
    return layer->input_count > 0 ? graph->tensors[layer->inputs[0]].quantisation.scale : 0;
}

/* Whether every packing of the two layers has the same bytes. */
static bool pack_alike(const cvd_graph *graph, const cvd_layer *a, const cvd_graph *lender,
                       const cvd_layer *b)
{
    const size_t weights = cvd_layer_weight_count(graph, a),
                 biases = cvd_layer_bias_count(graph, a);
    const bool convolves = a->operation.op == CVD_OP_CONV;
    return a->operation.op == b->operation.op && weights == cvd_layer_weight_count(lender, b) &&
           biases == cvd_layer_bias_count(lender, b) &&
           (!convolves || same_filters(&a->operation, &b->operation)) &&
           input_scale(graph, a) == input_scale(lender, b) &&
           same_floats(a->weight_scales, b->weight_scales, biases) &&
           same_floats(a->bias, b->bias, biases) && same_floats(a->weights, b->weights, weights);
}

static void point_to(cvd_layer *layer, const cvd_layer *other)
{
    layer->weights = other->weights;
    layer->bias = other->bias;
    layer->weight_scales = other->weight_scales;
}

cvd_status cvd_weights_borrow(cvd_graph *graph, const cvd_graph *lender, bool **borrows,
                              cvd_error *err)
{
    const size_t count = (size_t)lender->layer_count;
    const cvd_layer **by_name = calloc(count + 1, sizeof(cvd_layer *));
    *borrows = calloc((size_t)graph->layer_count + 1, sizeof **borrows);
    if (!by_name || !*borrows) {
        free(by_name);
        return cvd_graph_out_of_memory(err);
    }
    for (size_t i = 0; i < count; i++)
        by_name[i] = &lender->layers[i];
    qsort(by_name, count, sizeof(cvd_layer *), compare_names);
    for (int i = 0; i < graph->layer_count; i++) {
        cvd_layer *layer = &graph->layers[i];
        const cvd_layer **equal =
            bsearch(&layer, by_name, count, sizeof(cvd_layer *), compare_names);
        if (!equal || !pack_alike(graph, layer, lender, *equal))
            continue;
        if (!layer->borrows_weights)
            free(layer->weights);
        free(layer->bias);
        free(layer->weight_scales);
        point_to(layer, *equal);
        (*borrows)[i] = true;
    }
    free(by_name);
    return CVD_OK;
}

void cvd_weights_give_back(cvd_graph *graph, bool *borrows)
{
    for (int i = 0; borrows && i < graph->layer_count; i++)
        if (borrows[i])
            point_to(&graph->layers[i], &(cvd_layer){0});
    free(borrows);
}

void cvd_weights_drop_filters(cvd_graph *graph, const bool *borrows)
{
    for (int i = 0; i < graph->layer_count; i++) {
        cvd_layer *layer = &graph->layers[i];
        if (layer->operation.op != CVD_OP_CONV)
            continue;
        if (!borrows || !borrows[i])
            free(layer->weights);
        layer->weights = NULL;
    }
}
