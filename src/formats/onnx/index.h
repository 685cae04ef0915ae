/* index.h: what each name in an ONNX graph stands for, and an order in which its nodes can run. */
#pragma once

#include "formats/onnx/file.h"

typedef enum { CVD_FROM_INITIALIZER, CVD_FROM_INPUT, CVD_FROM_NODE } cvd_onnx_origin;

typedef struct {
    const char *name;
    cvd_onnx_origin origin;
    size_t position; /* among the graph's initializers, inputs or nodes */
    bool is_read;    /* by an output or an ordered node */
} cvd_onnx_name;

enum { CVD_ONNX_MAX_DEPTH = 32 }; /* of subgraphs and functions inside each other */

typedef struct cvd_onnx_subgraph cvd_onnx_subgraph;

typedef struct {
    cvd_onnx_name *names; /* sorted. An input that has an initializer counts as that alone. */
    size_t name_count;
    size_t *order; /* the nodes that some output depends on, each after those that it reads */
    size_t order_count;
    bool node_names_usable; /* all nodes have distinct names that can be shown */
    size_t size;            /* the work of one walk, in nodes; subgraphs count for themselves */

    cvd_onnx_subgraph **subgraphs; /* a list for each node, which is empty unless it is ordered */
    size_t node_count;
} cvd_onnx_index;

struct cvd_onnx_subgraph {
    cvd_onnx_subgraph *next;
    const char *attribute;
    Onnx__Graph *graph;
    cvd_onnx_index index;
};

/* Fills a zeroed *index, which the caller frees even after a failure. Every name that an output or
 * an ordered node reads is then in it, and a node reads whatever its subgraphs read from outside
 * themselves. It borrows from the graph, and takes over its subgraphs. Time is O(n log n). */
cvd_status cvd_onnx_index_make(cvd_onnx_index *index, cvd_onnx_file *file, const Onnx__Graph *graph,
                               cvd_error *err);
void cvd_onnx_index_free(cvd_onnx_index *index);

const cvd_onnx_name *cvd_onnx_index_find(const cvd_onnx_index *index,
                                         const char *name); /* or NULL */
