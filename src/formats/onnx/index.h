/* index.h: what each name in an ONNX graph stands for, and an order in which its nodes can run. */
#pragma once

#include "formats/onnx/file.h"

typedef enum { CVD_FROM_INITIALIZER, CVD_FROM_INPUT, CVD_FROM_NODE } cvd_onnx_origin;

typedef struct {
    const char *name;
    cvd_onnx_origin origin;
    size_t position; /* among the graph's initializers, inputs or nodes */
} cvd_onnx_name;

typedef struct {
    cvd_onnx_name *names; /* sorted. An input that has an initializer counts as that alone. */
    size_t name_count;
    size_t *order; /* the nodes that some output depends on, each after those that it reads */
    size_t order_count;
    bool node_names_usable; /* all nodes have distinct names that can be shown */
} cvd_onnx_index;

/* Fills a zeroed *index, which the caller frees even after a failure. Every name that an output or
 * an ordered node reads is then in it. It borrows from the graph. Time is O(n log n). */
cvd_status cvd_onnx_index_make(cvd_onnx_index *index, const Onnx__Graph *graph, cvd_error *err);
void cvd_onnx_index_free(cvd_onnx_index *index);

const cvd_onnx_name *cvd_onnx_index_find(const cvd_onnx_index *index,
                                         const char *name); /* or NULL */
