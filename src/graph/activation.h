/* activation.h: tells the maps that a convolution may apply to its sums or to its input. */
#pragma once

#include "graph/operation.h"

/* Whether an operand is a tensor that goes through the channels as the output does, and either
 * through the pixels as well or through none. It may still be larger, as the input of a slice is.
 */
static inline bool cvd_operand_follows(const cvd_loop_nest *nest, int operand, bool by_pixel)
{
    const cvd_access *access = &nest->operands[operand];
    bool follows = !access->in_weights && access->start.pixels == 0 && access->start.channels == 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride own = access->steps[axis], out = nest->output.steps[axis];
        follows &= own.channels == out.channels && own.pixels == (by_pixel ? out.pixels : 0);
    }
    return follows;
}

/* A function of one tensor that leaves each element in its place. Quantising does not count: a sum
 * near a tie may go either way, so a trial would take a sound fused kernel for a wrong one. */
static inline bool cvd_operation_is_activation(const cvd_operation *operation)
{
    return operation->op == CVD_OP_MAP && operation->map.function.kind != CVD_FN_COPY &&
           !cvd_function_quantises(operation->map.function.kind) &&
           operation->map.nest.operand_count == 1 &&
           cvd_operand_follows(&operation->map.nest, 0, true);
}

/* For a product of a tensor and one number per channel, which input has those; otherwise -1. */
static inline int cvd_operation_gates(const cvd_operation *operation)
{
    if (operation->op != CVD_OP_MAP || operation->map.function.kind != CVD_FN_MUL ||
        operation->activation != CVD_ACTIVATION_NONE)
        return -1;
    for (int gates = 0; gates < 2; gates++)
        if (cvd_operand_follows(&operation->map.nest, gates, false) &&
            cvd_operand_follows(&operation->map.nest, 1 - gates, true))
            return gates;
    return -1;
}
