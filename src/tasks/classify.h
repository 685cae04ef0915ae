/* classify.h: a classifier's scores as probabilities. */
#pragma once

#include "graph/model.h"

/* The number of classes, if the model's only output is one list of scores for each image; else 0.
 */
int64_t cvd_class_count(const cvd_graph *graph);

/* Whether those scores are classes even if no caller says so: they have labels, or they come from a
 * linear layer, a softmax or a sigmoid. Others may be an embedding. */
bool cvd_is_classifier(const cvd_model *model);

typedef struct {
    int64_t index;
    const char *label; /* the model's; NULL if it has none */
    float score, probability;
} cvd_guess;

/* Fills best[0 .. wanted) from one image's scores, for 1 <= wanted <= the number of classes.
 * False if memory ran out. */
bool cvd_guess_classes(const cvd_model *model, const float *scores, cvd_guess *best,
                       int64_t wanted);
