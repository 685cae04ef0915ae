#include "server/classifier.h"

#include "base/arith.h"
#include "server/classify.h"

#include <math.h>
#include <stdlib.h>

int64_t cvd_class_count(const cvd_graph *graph)
{
    const cvd_shape *shape = &graph->outputs[0].shape;
    const int64_t images = cvd_max(graph->inputs[0].shape.dims[0], 1);
    const int64_t classes = cvd_shape_elements(shape) / images;
    if (graph->output_count != 1 || graph->outputs[0].integer || classes < 2 ||
        (images > 1 && shape->dims[0] != images))
        return 0;
    for (int axis = images > 1; axis < shape->rank; axis++)
        if (shape->dims[axis] == classes)
            return classes;
    return 0;
}

static bool only_moves(const cvd_operation *operation)
{
    return operation->op == CVD_OP_FLATTEN || operation->op == CVD_OP_IDENTITY ||
           (operation->op == CVD_OP_MAP && operation->function.kind == CVD_FN_COPY);
}

/* The last operation that computes something; NULL if there is none. */
static const cvd_operation *last_operation(const cvd_graph *graph)
{
    for (int tensor = graph->outputs[0].tensor; graph->tensors[tensor].producer != CVD_NO_LAYER;) {
        const cvd_layer *layer = &graph->layers[graph->tensors[tensor].producer];
        if (!only_moves(&layer->operation) || layer->input_count == 0)
            return &layer->operation;
        tensor = layer->inputs[0];
    }
    return NULL;
}

static bool sums_to_one(const float *scores, int64_t count)
{
    const double bf16_slack = 0.01;
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        if (scores[i] < 0)
            return false;
        total += scores[i];
    }
    return fabs(total - 1) < bf16_slack;
}

/* Logits may sum to 1 by chance, so the graph decides where it can. The values are left to judge
 * a softmax that was written out as a division, or averaged over places or ensemble members. */
static bool are_probabilities(const cvd_graph *graph, const float *scores, int64_t count)
{
    const cvd_operation *last = last_operation(graph);
    if (last && (last->op == CVD_OP_SOFTMAX ||
                 (last->op == CVD_OP_MAP && last->function.kind == CVD_FN_SIGMOID)))
        return true;
    return !(last && last->op == CVD_OP_CONV) && sums_to_one(scores, count);
}

bool cvd_guess_classes(const cvd_model *model, const float *scores, cvd_guess *best, int64_t wanted)
{
    const int64_t count = cvd_class_count(model->graph);
    cvd_class *ranked = calloc(2 * (size_t)wanted, sizeof *ranked);
    if (!ranked)
        return false;
    cvd_classify(scores, count, ranked, wanted);
    const bool needs_softmax = !are_probabilities(model->graph, scores, count);
    const double highest = ranked[0].score;
    double total = 0;
    for (int64_t i = 0; needs_softmax && i < count; i++)
        total += exp(scores[i] - highest);
    for (int64_t i = 0; i < wanted; i++) {
        const float score = ranked[i].score;
        best[i] = (cvd_guess){.index = ranked[i].index,
                              .label = cvd_model_label(model, 0, count, ranked[i].index),
                              .score = score,
                              .probability =
                                  needs_softmax ? (float)(exp(score - highest) / total) : score};
    }
    free(ranked);
    return true;
}
