/* loop_nest.h: the loops of an operation on tensors of any rank, and the strides at which it reads
 * and writes them. It is plain data.
 * A tensor in memory is a list of pixels, each of which is a list of channels. Strides are given in
 * those two units, so they hold for whatever pitch a plan chooses. */
#pragma once

#include "graph/shape.h"

/* Pixels are counted through all lines and images. Weights are one pixel of many channels. */
typedef struct {
    int pixels, channels;
} cvd_stride;

/* The element for the loop indices i is at start + the sum of i[axis] * steps[axis]. */
typedef struct {
    cvd_stride start, steps[CVD_MAX_RANK];
    bool in_weights; /* it reads the layer's weights, and otherwise the layer's next input */
} cvd_access;

/* Most operators have x and y at most. Attention has more. */
enum { CVD_MAX_OPERANDS = 2, CVD_MAX_NEST_OPERANDS = 5 };

/* "x", "y", "z", "bias" or "mask", in layer lists and cache keys. */
const char *cvd_operand_name(int operand);

typedef struct {
    int rank, sizes[CVD_MAX_RANK];
    unsigned marked; /* a bit for each axis that the operation reduces, normalises or looks up */
    /* If it is not 0, the first operand has this size along the marked axis, and its index there is
     * looked up in other data instead of following the loop. */
    int extent;
    bool per_image; /* the loops cover one image, and are run for each */
    int operand_count, weight_count;
    cvd_access operands[CVD_MAX_NEST_OPERANDS];
    /* It starts at 0 and writes every element once. No stride mixes pixels and channels. */
    cvd_access output;
} cvd_loop_nest;

/* The nest of an operation that reads its operands at the place where it writes. It is per image if
 * the shape has an open batch axis. */
cvd_loop_nest cvd_nest_elementwise(const cvd_shape *shape, int operand_count);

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

/* Which of the layer's inputs an operand reads, unless it is in the weights. */
static inline int cvd_nest_input(const cvd_loop_nest *nest, int operand)
{
    int input = 0;
    for (int i = 0; i < operand; i++)
        input += !nest->operands[i].in_weights;
    return input;
}
