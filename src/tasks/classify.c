#include "tasks/classify.h"

#include "base/arith.h"
#include "tasks/score_kind.h"
#include "tasks/top_k.h"

#include <math.h>
#include <stdlib.h>

int64_t cvd_class_count(const cvd_graph *graph)
{
    const cvd_shape *shape = &graph->outputs[0].shape;
    const int64_t images = cvd_max(graph->inputs[0].shape.dims[0], 1);
    const int64_t classes = cvd_shape_elements(shape) / images;
    if (cvd_served_output_count(graph) != 1 || cvd_type_is_integer(graph->outputs[0].type) ||
        graph->outputs[0].counted_by || classes < 2 || (images > 1 && shape->dims[0] != images))
        return 0;
    for (int axis = images > 1; axis < shape->rank; axis++)
        if (shape->dims[axis] == classes)
            return classes;
    return 0;
}

static cvd_score_kind kind_of(const cvd_graph *graph)
{
    return cvd_score_kind_of(graph, graph->outputs[0].tensor);
}

bool cvd_is_classifier(const cvd_model *model)
{
    const int64_t classes = cvd_class_count(model->graph);
    if (classes == 0)
        return false;
    const cvd_score_kind kind = kind_of(model->graph);
    return model->output_labels[0].count > 0 || model->labels.count == classes ||
           (kind != CVD_SCORES_UNKNOWN && kind != CVD_SCORES_SCALED_SIGMOID);
}

/* The sum of scores of which none is negative; NaN for any others. */
static double positive_total(const float *scores, int64_t count)
{
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += scores[i] < 0 ? NAN : scores[i];
    return total;
}

/* What the scores must be divided by to be probabilities, or 0 if they need a softmax. Logits may
 * sum to 1 by chance, so the values decide only where the graph does not. */
static double find_divisor(const cvd_graph *graph, const float *scores, int64_t count)
{
    const double bf16_slack = 0.01;
    const cvd_score_kind kind = kind_of(graph);
    if (kind == CVD_SCORES_LOGITS)
        return 0;
    if (kind == CVD_SCORES_SOFTMAX || kind == CVD_SCORES_SIGMOID ||
        kind == CVD_SCORES_SCALED_SIGMOID)
        return 1;
    const double total = positive_total(scores, count);
    if (kind == CVD_SCORES_SCALED_SOFTMAX && total > 0)
        return total;
    return fabs(total - 1) < bf16_slack;
}

bool cvd_guess_classes(const cvd_model *model, const float *scores, cvd_guess *best, int64_t wanted)
{
    const int64_t count = cvd_class_count(model->graph);
    cvd_class *ranked = calloc(2 * (size_t)wanted, sizeof *ranked);
    if (!ranked)
        return false;
    cvd_top_k(scores, count, ranked, wanted);
    const double highest = ranked[0].score;
    const double divisor = find_divisor(model->graph, scores, count);
    const bool needs_softmax = divisor == 0;
    double total = 0;
    for (int64_t i = 0; needs_softmax && i < count; i++)
        total += exp(scores[i] - highest);
    for (int64_t i = 0; i < wanted; i++) {
        const float score = ranked[i].score;
        best[i] = (cvd_guess){
            .index = ranked[i].index,
            .label = cvd_model_label(model, 0, count, ranked[i].index),
            .score = score,
            .probability = (float)(needs_softmax ? exp(score - highest) / total : score / divisor)};
    }
    free(ranked);
    return true;
}
