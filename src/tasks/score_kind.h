/* score_kind.h: what an output's numbers mean, judged by the layers that make them. */
#pragma once

#include "graph/graph.h"

typedef enum {
    CVD_SCORES_UNKNOWN,        /* features, for example */
    CVD_SCORES_LOGITS,         /* from a linear layer or a log-softmax */
    CVD_SCORES_SOFTMAX,        /* probabilities, perhaps averaged or rounded to 8 bits */
    CVD_SCORES_SCALED_SOFTMAX, /* those, but added up or multiplied, as to percentages */
    CVD_SCORES_SIGMOID,        /* a probability for each class alone */
    CVD_SCORES_SCALED_SIGMOID  /* those after arithmetic, which is also how boxes are made */
} cvd_score_kind;

cvd_score_kind cvd_score_kind_of(const cvd_graph *graph, int tensor);
