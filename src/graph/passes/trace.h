/* trace.h: follows what a layer reads back through the layers that made it. A trace is a set of
 * loops, and of operands that they address. Since strides compose, the reshapes and transposes that
 * a file has between two layers make no difference. */
#pragma once

#include "graph/graph.h"

enum { CVD_MAX_TRACE_LOOPS = 16, CVD_MAX_TRACE_OPERANDS = 8 };

typedef struct {
    cvd_stride start, steps[CVD_MAX_TRACE_LOOPS];
    const float *weights; /* NULL if it reads the tensor */
    int tensor;
} cvd_traced;

typedef struct {
    int rank, sizes[CVD_MAX_TRACE_LOOPS];
    int roles[CVD_MAX_TRACE_LOOPS]; /* the caller's; both parts of a loop that is split keep its
                                       role */
    cvd_traced operands[CVD_MAX_TRACE_OPERANDS]; /* those that are not in use are zeroed */
} cvd_trace;

/* An operand of a layer's nest, addressed by that nest's own loops. */
cvd_traced cvd_traced_operand(const cvd_layer *layer, const cvd_loop_nest *nest, int operand);

/* Operand `from` of the trace reads the layer's output. This makes operand `to` read the element of
 * the nest's operand that went into it, and splits loops if that needs it. The two may be the same.
 * False if strides cannot express that, and the trace is then of no use. */
bool cvd_trace_follow(cvd_trace *trace, int from, int to, const cvd_layer *layer,
                      const cvd_loop_nest *nest, int operand);

/* Joins the neighbouring loops of one role that every operand walks as one. */
void cvd_trace_coalesce(cvd_trace *trace);

/* Whether a loop of this role moves the operand. */
bool cvd_trace_moves(const cvd_trace *trace, int operand, int role);

/* The first loop of a role that the trace has. */
int cvd_trace_loop(const cvd_trace *trace, int role);
