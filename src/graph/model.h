/* model.h: a graph and what its file says about it. */
#pragma once

#include "base/text.h"
#include "graph/graph.h"

typedef struct {
    char **names; /* valid UTF-8, by class index */
    int count;    /* 0 if there are none */
} cvd_labels;

/* Whether callers are told that the first axis is a batch. */
typedef enum {
    CVD_BATCH_AXIS_AS_GRAPH,
    CVD_BATCH_AXIS_HIDDEN,
    CVD_BATCH_AXIS_SHOWN
} cvd_batch_axis;

typedef struct cvd_open_axes cvd_open_axes;

typedef struct cvd_model {
    char *name;
    cvd_graph *graph;
    cvd_labels labels; /* for each output that has as many classes, and none of its own */
    cvd_labels output_labels[CVD_MAX_PORTS];
    /* Set by whoever serves it. */
    int64_t version;
    cvd_batch_axis batch_axis;
    char *parameters; /* a JSON object for clients to read, or NULL */
    /* A model that takes several sets of input shapes is a list, which the first owns. All have the
     * same ports, ranks, first axes of inputs, and batching. */
    struct cvd_model *next_shape;
    char *shape_name;    /* "a=3x8x8,b=4", without first axes; NULL if it is the only one */
    cvd_open_axes *open; /* NULL unless requests may choose further sizes */
    bool is_specialised; /* for such a size; it then owns only its graph and its shape's name */
} cvd_model;

void cvd_model_destroy(cvd_model *model); /* accepts NULL and a half-built model */

static inline bool cvd_model_shows_batch(const cvd_model *model)
{
    return model->batch_axis == CVD_BATCH_AXIS_AS_GRAPH
               ? model->graph->batched && !model->graph->file_batch
               : model->batch_axis == CVD_BATCH_AXIS_SHOWN;
}

/* The shape that the port has in requests and replies. */
static inline const cvd_shape *cvd_port_shape(const cvd_port *port)
{
    return port->declared.reshaped ? &port->declared.shape : &port->shape;
}

/* That shape as metadata gives it, with -1 wherever the size varies: the batch, an axis on which
 * the model's shapes or its requests differ, and a counted axis. */
cvd_shape cvd_port_open_shape(const cvd_model *model, bool is_input, int index);

/* Fills order[0 .. count) with the ports' indices as callers see them listed: first those that the
 * configuration lists, in its order, and then the rest. */
void cvd_ports_in_order(const cvd_port *ports, int count, int *order);

/* The label of a class, or NULL. An output's own labels may be too few or partly empty. The model's
 * labels apply only to an output that has exactly one element for each of them. */
const char *cvd_model_label(const cvd_model *model, int output, int64_t row_elements,
                            int64_t index);

/* Appends the names of its shape and of those after it, with " or " between them. */
void cvd_model_list_shapes(const cvd_model *model, cvd_text *out);
/* cvd_wrap with the model's name, and its shape's if it has one. */
cvd_status cvd_model_wrap(const cvd_model *model, cvd_error *err);
