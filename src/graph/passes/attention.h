/* attention.h: an attention that has been recognised, and is yet to become a layer. */
#pragma once

#include "graph/ops/matmul.h"
#include "graph/passes/trace.h"

/* The trace's operands are those of an attention, and the last is its output. Loops have the roles
 * CVD_QUERIES to CVD_WIDTH, or else count the heads. */
enum {
    CVD_TRACED_OUTPUT = CVD_MAX_TRACE_OPERANDS - 1,
    CVD_MAX_TRACED_ADDENDS = CVD_TRACED_OUTPUT - CVD_FIRST_ADDEND,
    CVD_HEADS = -1
};

typedef struct {
    const cvd_graph *graph;
    cvd_trace trace;
    double scale, gains[CVD_MAX_TRACED_ADDENDS];
    int addend_count;
    bool guarded;
} cvd_attention_match;

/* Turns the attention's second product into it, and sums its constant addends. The layer is left as
 * it is if the addends are too many or too large, or a computed one is scaled. */
cvd_status cvd_attention_rewrite(cvd_layer *product, const cvd_attention_match *m, cvd_error *err);
