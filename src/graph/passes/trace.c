#include "graph/passes/trace.h"

#include <string.h>

static bool is_zero(cvd_stride stride)
{
    return stride.pixels == 0 && stride.channels == 0;
}

/* The caller knows that the result lies within a tensor, and so fits. */
static cvd_stride advance(cvd_stride from, cvd_stride step, int count)
{
    return (cvd_stride){from.pixels + step.pixels * count, from.channels + step.channels * count};
}

cvd_traced cvd_traced_operand(const cvd_layer *layer, const cvd_loop_nest *nest, int operand)
{
    const cvd_access *access = &nest->operands[operand];
    cvd_traced traced = {.start = access->start};
    for (int axis = 0; axis < nest->rank; axis++)
        if (nest->sizes[axis] > 1)
            traced.steps[axis] = access->steps[axis];
    if (access->in_weights)
        traced.weights = layer->weights;
    else
        traced.tensor = layer->inputs[cvd_nest_input(nest, operand)];
    return traced;
}

/* The index of one of the nest's loops when it writes this place, which is not negative. */
static int index_at(const cvd_loop_nest *nest, int axis, cvd_stride place)
{
    const cvd_stride step = nest->output.steps[axis];
    return is_zero(step)
               ? 0
               : (step.pixels ? place.pixels / step.pixels : place.channels / step.channels) %
                     nest->sizes[axis];
}

/* The loop keeps its `inner` fastest indices, and a new one before it counts the rest. */
static bool split(cvd_trace *trace, int loop, int inner)
{
    if (trace->rank == CVD_MAX_TRACE_LOOPS || inner < 2 || trace->sizes[loop] % inner != 0)
        return false;
    const size_t moved = (size_t)(trace->rank++ - loop);
    memmove(&trace->sizes[loop + 1], &trace->sizes[loop], moved * sizeof *trace->sizes);
    memmove(&trace->roles[loop + 1], &trace->roles[loop], moved * sizeof *trace->roles);
    trace->sizes[loop] /= inner;
    trace->sizes[loop + 1] = inner;
    for (int i = 0; i < CVD_MAX_TRACE_OPERANDS; i++) {
        cvd_stride *steps = trace->operands[i].steps;
        memmove(&steps[loop + 1], &steps[loop], moved * sizeof *steps);
        steps[loop] = advance((cvd_stride){0}, steps[loop], inner);
    }
    return true;
}

/* Splits a loop where it would run past the end of one of the nest's. */
static bool split_like(cvd_trace *trace, int from, const cvd_loop_nest *nest)
{
    for (int loop = trace->rank - 1; loop >= 0; loop--) {
        const cvd_stride step = trace->operands[from].steps[loop];
        if (step.pixels < 0 || step.channels < 0)
            return false;
        for (int axis = 0; axis < nest->rank; axis++) {
            const int64_t each = index_at(nest, axis, step);
            if (each == 0 || each * (trace->sizes[loop] - 1) < nest->sizes[axis])
                continue;
            if (!split(trace, loop, (int)(nest->sizes[axis] / each)))
                return false;
            loop++; /* the new loop is examined next */
            break;
        }
    }
    return true;
}

bool cvd_trace_follow(cvd_trace *trace, int from, int to, const cvd_layer *layer,
                      const cvd_loop_nest *nest, int operand)
{
    if (!split_like(trace, from, nest))
        return false;
    const cvd_traced *reader = &trace->operands[from];
    const cvd_traced source = cvd_traced_operand(layer, nest, operand);
    cvd_traced result = {.start = source.start, .weights = source.weights, .tensor = source.tensor};
    for (int axis = 0; axis < nest->rank; axis++) {
        /* Indices are sums of the steps' own as long as none carries into another loop. */
        int64_t last = index_at(nest, axis, reader->start);
        result.start = advance(result.start, source.steps[axis], (int)last);
        for (int loop = 0; loop < trace->rank; loop++) {
            const int each = index_at(nest, axis, reader->steps[loop]);
            last += (int64_t)each * (trace->sizes[loop] - 1);
            if (last >= nest->sizes[axis])
                return false;
            result.steps[loop] = advance(result.steps[loop], source.steps[axis], each);
        }
    }
    trace->operands[to] = result;
    return true;
}

static bool continues(const cvd_trace *trace, int outer, int inner)
{
    bool all = trace->roles[outer] == trace->roles[inner];
    const int64_t size = trace->sizes[inner];
    for (int i = 0; all && size > 1 && trace->sizes[outer] > 1 && i < CVD_MAX_TRACE_OPERANDS; i++) {
        const cvd_stride *steps = trace->operands[i].steps;
        all = steps[outer].pixels == steps[inner].pixels * size &&
              steps[outer].channels == steps[inner].channels * size;
    }
    return all;
}

void cvd_trace_coalesce(cvd_trace *trace)
{
    int kept = 0;
    for (int loop = 1; loop < trace->rank; loop++) {
        const int size = trace->sizes[loop];
        const bool joins = continues(trace, kept, loop);
        kept += !joins;
        trace->sizes[kept] = joins ? trace->sizes[kept] * size : size;
        trace->roles[kept] = trace->roles[loop];
        for (int i = 0; (size > 1 || !joins) && i < CVD_MAX_TRACE_OPERANDS; i++)
            trace->operands[i].steps[kept] = trace->operands[i].steps[loop];
    }
    trace->rank = kept + 1;
}

bool cvd_trace_moves(const cvd_trace *trace, int operand, int role)
{
    bool moves = false;
    for (int loop = 0; loop < trace->rank; loop++)
        moves |= trace->roles[loop] == role && !is_zero(trace->operands[operand].steps[loop]);
    return moves;
}

int cvd_trace_loop(const cvd_trace *trace, int role)
{
    int loop = 0;
    while (loop < trace->rank - 1 && trace->roles[loop] != role)
        loop++;
    return loop;
}
