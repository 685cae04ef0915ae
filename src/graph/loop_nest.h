/* loop_nest.h: the loops of a general operation, and how each of its tensors is walked. Plain data.
 * A tensor in memory is a list of pixels, each a list of channels. Distances are given in those two
 * units, so they hold for whatever pitch a plan chooses. */
#pragma once

#include "graph/shape.h"

/* Pixels are counted through all lines and images. Weights are one pixel of many channels. */
typedef struct {
    int pixels, channels;
} cvd_stride;

/* The element for the loop indices i is at start + the sum of i[axis] * steps[axis]. */
typedef struct {
    cvd_stride start, steps[CVD_MAX_RANK];
    bool in_weights; /* it walks the layer's weights; otherwise the next of the layer's inputs */
} cvd_access;

enum { CVD_MAX_OPERANDS = 2 };

typedef struct {
    int rank, sizes[CVD_MAX_RANK];
    unsigned marked; /* a bit for each axis that the operation reduces, normalises or resamples */
    bool per_image;  /* the loops cover one image, and are run for each */
    int operand_count;
    cvd_access operands[CVD_MAX_OPERANDS];
    /* Starts at 0 and reaches every element once, each step by pixels or by channels alone. */
    cvd_access output;
} cvd_loop_nest;

/* The nest of a map that takes its operands from the very place that it writes. */
cvd_loop_nest cvd_nest_in_place(const cvd_shape *shape, int operand_count);

static inline bool cvd_axis_in(unsigned axes, int axis)
{
    return axes >> axis & 1;
}

/* The product of the sizes of these axes. */
static inline int64_t cvd_nest_count(const cvd_loop_nest *nest, unsigned axes)
{
    int64_t count = 1;
    for (int axis = 0; axis < nest->rank; axis++)
        count *= cvd_axis_in(axes, axis) ? nest->sizes[axis] : 1;
    return count;
}

/* Which of the layer's inputs an operand walks, unless it is in the weights. */
static inline int cvd_nest_input(const cvd_loop_nest *nest, int operand)
{
    return operand > 0 && !nest->operands[0].in_weights;
}
