/* walk.h: hands the nodes of an ONNX graph to their operators, and expands calls of local functions
 * in place. Nodes that depend on a failed one are still validated, so one pass finds all that a
 * model needs and convd lacks. */
#pragma once

#include "formats/layer_list/layer_list.h"
#include "formats/onnx/diagnostics.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/node.h"

/* What all the scopes of one attempt to build a graph share. */
typedef struct {
    cvd_builder *b;
    cvd_onnx_file *file;
    cvd_onnx_functions *functions;
    cvd_diagnostics *diagnostics;
    bool keeps_batch;                   /* as in cvd_onnx_node */
    bool stops_at_fault;                /* the first diagnostic ends the walk */
    int64_t expanded;                   /* the size in nodes of the subgraphs and calls so far */
    char label[CVD_MAX_NAME_BYTES + 1]; /* the node or port at hand */
} cvd_onnx_walk;

typedef struct {
    cvd_array *array;
    bool lost;     /* the node that makes it failed, and that has been reported */
    bool computed; /* if it has no array: it would have depended on an input's values */
    bool absent;   /* it is an input of a function, and the call leaves it out */
} cvd_onnx_value;

/* The model's graph, one pass through a subgraph, or one call of a function. */
struct cvd_onnx_scope {
    cvd_onnx_walk *walk;
    const Onnx__Graph *graph;
    const cvd_onnx_index *index;
    cvd_onnx_value *values;       /* parallel to index->names */
    const cvd_onnx_scope *outer;  /* of a subgraph, whose nodes may read its names */
    const Onnx__Node *call;       /* in a function: the node that calls it */
    const Onnx__Function *callee; /* and the function itself */
    const char *label;            /* of the node that this is the body of, or NULL */
    int opset, depth;
};

/* The name must be one that the scope's graph reads or makes. */
cvd_onnx_value *cvd_onnx_value_named(const cvd_onnx_scope *scope, const char *name);
/* NULL if the value is lost, or after a failure. */
cvd_array *cvd_onnx_fetch(const cvd_onnx_scope *scope, const char *name);

void cvd_onnx_walk_node(const cvd_onnx_scope *scope, size_t position);
bool cvd_onnx_walk_goes_on(const cvd_onnx_walk *walk);
/* Turns the builder's failure into a diagnostic. One about the batch ends the attempt instead. */
void cvd_onnx_record_failure(cvd_onnx_walk *walk, const char *subject);

/* Whether the node is given that input, which may still be lost. */
bool cvd_onnx_has_input(const cvd_onnx_node *node, int input);

/* Walks the subgraph in one of the node's attributes, which must have these numbers of inputs and
 * outputs. NULL stands for a lost value in both lists. Gives whether all the outputs were made. */
bool cvd_onnx_walk_subgraph(const cvd_onnx_node *node, const char *attribute,
                            cvd_array *const *inputs, int input_count, cvd_array **outputs,
                            int output_count);
