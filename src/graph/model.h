/* model.h: a graph and what its file says about it. */
#pragma once

#include "base/text.h"
#include "graph/graph.h"

typedef struct {
    char **names; /* valid UTF-8, by class index */
    int count;    /* 0 if there are none */
} cvd_labels;

typedef struct cvd_model {
    char *name;
    cvd_graph *graph;
    cvd_labels labels; /* for each output that has as many classes, and none of its own */
    cvd_labels output_labels[CVD_MAX_PORTS];
    /* Set by whoever serves it. */
    int64_t version;
    char *parameters; /* a JSON object for clients to read, or NULL */
    /* A model that takes several sets of input shapes is a list, which the first owns. All have the
     * same ports, ranks, first axes of inputs, and batching. */
    struct cvd_model *next_shape;
    char *shape_name; /* "a=3x8x8,b=4", without first axes; NULL unless there are several */
} cvd_model;

void cvd_model_destroy(cvd_model *model); /* accepts NULL and a half-built model */

/* NULL if there is none. An output's own labels may be of any number, with empty ones among them,
 * while the model's count only if there is one for each element of a row. */
const char *cvd_model_label(const cvd_model *model, int output, int64_t row_elements,
                            int64_t index);

/* Appends the names of its shape and of those after it, with " or " between them. */
void cvd_model_list_shapes(const cvd_model *model, cvd_text *out);
/* cvd_wrap with the model's name, and its shape's if it has one. */
cvd_status cvd_model_wrap(const cvd_model *model, cvd_error *err);
