#include "graph/passes/attention.h"

#include "base/arith.h"

#include <stdlib.h>

enum { MOST_SUMMED_CONSTANTS = 1 << 24, ROW_MULTIPLE = 8 };

/* The new layer, while it is put together. */
typedef struct {
    const cvd_attention_match *match;
    int order[CVD_MAX_RANK]; /* the trace's loop behind each of the nest's */
    cvd_layer layer;
    int targets[CVD_MAX_TRACE_OPERANDS]; /* the nest's operand for each of the trace's */
} assembly;

static cvd_access access_of(const assembly *a, int traced)
{
    const cvd_traced *operand = &a->match->trace.operands[traced];
    cvd_access access = {.start = operand->start};
    for (int axis = 0; axis < a->match->trace.rank; axis++)
        access.steps[axis] = operand->steps[a->order[axis]];
    return access;
}

static bool add_input(assembly *a, int traced)
{
    cvd_loop_nest *nest = &a->layer.operation.attention.nest;
    if (nest->operand_count == CVD_MAX_NEST_OPERANDS)
        return false;
    nest->operands[nest->operand_count++] = access_of(a, traced);
    a->layer.inputs[a->layer.input_count++] = a->match->trace.operands[traced].tensor;
    return true;
}

/* Adds an operand for the sum of the constants among the traced ones from `first` to `end`. It has
 * no repeats, and its rows are padded so that a kernel can load them in aligned vectors. */
static bool add_constant(assembly *a, int first, int end)
{
    cvd_loop_nest *nest = &a->layer.operation.attention.nest;
    unsigned moving = 0;
    for (int i = first; i < end; i++) {
        const cvd_access access = access_of(a, i);
        if (!a->match->trace.operands[i].weights)
            continue;
        a->targets[i] = nest->operand_count;
        for (int axis = 0; axis < nest->rank; axis++)
            moving |= (unsigned)cvd_access_moves(&access, axis) << axis;
    }
    cvd_access packed = {.start.channels = nest->weight_count, .in_weights = true};
    int64_t count = 1;
    for (int axis = nest->rank - 1; axis >= 0 && count <= MOST_SUMMED_CONSTANTS; axis--) {
        if (!cvd_axis_in(moving, axis))
            continue;
        packed.steps[axis].channels = (int)count;
        count = cvd_round_up(count * nest->sizes[axis], ROW_MULTIPLE);
    }
    if (count > MOST_SUMMED_CONSTANTS)
        return false;
    nest->weight_count += (int)cvd_round_up(count, ROW_MULTIPLE);
    nest->operands[nest->operand_count++] = packed;
    return true;
}

static void accumulate(const assembly *a, int traced, double gain)
{
    const cvd_loop_nest *nest = &a->layer.operation.attention.nest;
    const cvd_access from = access_of(a, traced), *to = &nest->operands[a->targets[traced]];
    unsigned moving = 0;
    for (int axis = 0; axis < nest->rank; axis++)
        moving |= (unsigned)cvd_access_moves(to, axis) << axis;
    for (int64_t i = 0, count = cvd_nest_count(nest, moving); i < count; i++) {
        int64_t source = from.start.channels, target = to->start.channels, rest = i;
        for (int axis = nest->rank - 1; axis >= 0; axis--) {
            if (!cvd_access_moves(to, axis))
                continue;
            source += rest % nest->sizes[axis] * from.steps[axis].channels;
            target += rest % nest->sizes[axis] * to->steps[axis].channels;
            rest /= nest->sizes[axis];
        }
        a->layer.weights[target] +=
            (float)(gain * a->match->trace.operands[traced].weights[source]);
    }
}

static bool assemble(assembly *a)
{
    const cvd_attention_match *m = a->match;
    const cvd_trace *t = &m->trace;
    const int heads = t->rank - CVD_ATTENTION_LOOPS, end = CVD_FIRST_ADDEND + m->addend_count;
    a->layer.operation = (cvd_operation){
        .op = CVD_OP_ATTENTION,
        .activation = a->layer.operation.activation,
        .attention = {.nest = {.rank = t->rank,
                               .marked = (1U << CVD_KEYS | 1U << CVD_DEPTH) << heads,
                               .per_image = m->graph->batched},
                      .scale = (float)m->scale,
                      .guarded = m->guarded}};
    cvd_loop_nest *nest = &a->layer.operation.attention.nest;
    for (int axis = 0; axis < t->rank; axis++) {
        a->order[axis] = axis < heads ? axis : cvd_trace_loop(t, axis - heads);
        nest->sizes[axis] = t->sizes[a->order[axis]];
    }
    nest->output = access_of(a, CVD_TRACED_OUTPUT);
    a->layer.input_count = 0;
    bool fits = cvd_nest_count(nest, nest->marked) <= CVD_MAX_ELEMENTS, has_constants = false;
    for (int i = CVD_Q; fits && i <= CVD_V; i++)
        fits = t->operands[i].weights ? add_constant(a, i, i + 1) : add_input(a, i);
    for (int i = CVD_FIRST_ADDEND; i < end; i++)
        has_constants |= t->operands[i].weights != NULL;
    fits = fits && (!has_constants || add_constant(a, CVD_FIRST_ADDEND, end));
    for (int i = CVD_FIRST_ADDEND; fits && i < end; i++)
        fits = t->operands[i].weights || (m->gains[i - CVD_FIRST_ADDEND] == 1 && add_input(a, i));
    return fits;
}

cvd_status cvd_attention_rewrite(cvd_layer *product, const cvd_attention_match *m, cvd_error *err)
{
    assembly a = {.match = m, .layer = *product};
    if (!assemble(&a))
        return CVD_OK;
    const size_t count = (size_t)a.layer.operation.attention.nest.weight_count;
    a.layer.weights = count ? calloc(count, sizeof *a.layer.weights) : NULL;
    if (count && !a.layer.weights)
        return cvd_graph_out_of_memory(err);
    for (int i = 0; count && i < CVD_FIRST_ADDEND + m->addend_count; i++)
        if (m->trace.operands[i].weights)
            accumulate(&a, i, i < CVD_FIRST_ADDEND ? 1 : m->gains[i - CVD_FIRST_ADDEND]);
    free(product->weights);
    *product = a.layer;
    return CVD_OK;
}
