/* Recognises attention. From a product of matrices it traces one factor back through a softmax, and
 * through any scales, addends and copies, to another product. The later product then becomes the
 * attention, and the layers between are left unused. */
#include "graph/passes/attention.h"

#include "graph/passes/nan_guard.h"
#include "graph/passes/passes.h"

#include <math.h>

enum { LONGEST_CHAIN = 8 };

/* The layer that writes the tensor, if it works on floats and has no activation. */
static const cvd_layer *plain_producer(const cvd_graph *graph, int tensor, bool sole_reader)
{
    const int index =
        sole_reader ? cvd_private_producer(graph, tensor) : graph->tensors[tensor].producer;
    if (index == CVD_NO_LAYER)
        return NULL;
    const cvd_layer *layer = &graph->layers[index];
    bool plain = layer->operation.activation == CVD_ACTIVATION_NONE &&
                 graph->tensors[tensor].storage != CVD_STORED_INT64;
    for (int i = 0; i < layer->input_count; i++)
        plain &= graph->tensors[layer->inputs[i]].storage != CVD_STORED_INT64;
    return plain ? layer : NULL;
}

static const cvd_layer *source_of(const cvd_attention_match *m, int operand, bool sole_reader)
{
    const cvd_traced *traced = &m->trace.operands[operand];
    return traced->weights ? NULL : plain_producer(m->graph, traced->tensor, sole_reader);
}

static bool is_product(const cvd_layer *layer)
{
    const cvd_operation *op = layer ? &layer->operation : NULL;
    return op &&
           (op->op == CVD_OP_MATMUL ||
            (op->op == CVD_OP_REDUCE && op->reduce.fold == CVD_FOLD_SUM)) &&
           cvd_nest_is_matmul(cvd_operation_nest(op));
}

/* A layer that computes gains[0] * x + gains[1] * y. A gain of 0 marks an operand that is absent,
 * or is a number that the other gain includes. */
typedef struct {
    cvd_loop_nest nest;
    double gains[2];
} linear;

static bool is_linear(const cvd_graph *graph, const cvd_layer *layer, linear *out)
{
    if (layer && layer->operation.op == CVD_OP_ADD) {
        *out = (linear){cvd_nest_elementwise(&graph->tensors[layer->outputs[0]].shape, 2), {1, 1}};
        return true;
    }
    if (!layer || layer->operation.op != CVD_OP_MAP)
        return false;
    const cvd_function_kind kind = layer->operation.map.function.kind;
    *out = (linear){layer->operation.map.nest, {1, (kind == CVD_FN_ADD) - (kind == CVD_FN_SUB)}};
    if (kind == CVD_FN_COPY || out->gains[1] != 0)
        return true;
    const int other = out->nest.operands[0].in_weights;
    if (out->nest.weight_count != 1 || out->nest.operands[other].in_weights ||
        !(kind == CVD_FN_MUL || (kind == CVD_FN_DIV && other == 0)))
        return false;
    out->gains[!other] = 0;
    out->gains[other] = kind == CVD_FN_MUL ? layer->weights[0] : 1.0 / layer->weights[0];
    return isnormal((float)out->gains[other]);
}

/* The operand of a linear layer that comes from a product through more such layers, or else -1. */
static int side_of_scores(const cvd_graph *graph,
                          const cvd_layer *layer, /* NOLINT(misc-no-recursion) */
                          int steps_left)
{
    linear sum;
    if (steps_left == 0 || !is_linear(graph, layer, &sum))
        return -1;
    for (int side = 0; side < sum.nest.operand_count; side++) {
        if (sum.nest.operands[side].in_weights)
            continue;
        const cvd_layer *source =
            plain_producer(graph, layer->inputs[cvd_nest_input(&sum.nest, side)], true);
        if (is_product(source) || side_of_scores(graph, source, steps_left - 1) >= 0)
            return side;
    }
    return -1;
}

/* The factor `side` is taken as the probabilities. Until the first product is reached, the operand
 * CVD_Q stands for them, and then for the scores. */
static void start_at(cvd_attention_match *m, const cvd_layer *product, int side)
{
    const cvd_loop_nest *nest = cvd_operation_nest(&product->operation);
    cvd_trace *t = &m->trace;
    t->rank = nest->rank;
    for (int axis = 0; axis < nest->rank; axis++) {
        t->sizes[axis] = nest->sizes[axis];
        t->roles[axis] = CVD_HEADS;
        t->operands[CVD_TRACED_OUTPUT].steps[axis] = nest->output.steps[axis];
    }
    int *roles = t->roles + nest->rank - CVD_MATMUL_LOOPS;
    roles[CVD_ROWS] = side ? CVD_WIDTH : CVD_QUERIES;
    roles[CVD_COLUMNS] = side ? CVD_QUERIES : CVD_WIDTH;
    roles[CVD_INNER] = CVD_KEYS;
    t->operands[CVD_Q] = cvd_traced_operand(product, nest, side);
    t->operands[CVD_V] = cvd_traced_operand(product, nest, !side);
}

/* The softmax must be over exactly the keys. */
static bool pass_softmax(cvd_attention_match *m)
{
    cvd_trace *t = &m->trace;
    cvd_traced *scores = &t->operands[CVD_Q];
    const int unguarded = scores->weights ? -1 : cvd_guarded_softmax(m->graph, scores->tensor);
    m->guarded = unguarded >= 0;
    scores->tensor = m->guarded ? unguarded : scores->tensor;
    const cvd_layer *softmax = source_of(m, CVD_Q, !m->guarded);
    if (!softmax || softmax->operation.op != CVD_OP_SOFTMAX)
        return false;
    const int keys = t->rank - 1;
    bool suits = t->sizes[keys] == m->graph->tensors[scores->tensor].shape.dims[1] &&
                 scores->steps[keys].pixels == 0;
    for (int loop = 0; loop < t->rank; loop++)
        suits &= scores->steps[loop].channels == (loop == keys && t->sizes[keys] > 1);
    scores->tensor = softmax->inputs[0];
    return suits;
}

static bool pass_scales_and_addends(cvd_attention_match *m)
{
    for (const cvd_layer *layer; !is_product(layer = source_of(m, CVD_Q, true));) {
        linear sum;
        const int side = side_of_scores(m->graph, layer, LONGEST_CHAIN);
        if (side < 0 || !is_linear(m->graph, layer, &sum))
            return false;
        if (sum.gains[!side] != 0) {
            if (m->addend_count == CVD_MAX_TRACED_ADDENDS ||
                !cvd_trace_follow(&m->trace, CVD_Q, CVD_FIRST_ADDEND + m->addend_count, layer,
                                  &sum.nest, !side))
                return false;
            m->gains[m->addend_count++] = m->scale * sum.gains[!side];
        }
        m->scale *= sum.gains[side];
        if (!cvd_trace_follow(&m->trace, CVD_Q, CVD_Q, layer, &sum.nest, side))
            return false;
    }
    return true;
}

static bool pass_product(cvd_attention_match *m)
{
    const cvd_layer *product = source_of(m, CVD_Q, true);
    const cvd_loop_nest *nest = cvd_operation_nest(&product->operation);
    cvd_trace *t = &m->trace;
    if (!cvd_trace_follow(t, CVD_Q, CVD_K, product, nest, 1) ||
        !cvd_trace_follow(t, CVD_Q, CVD_Q, product, nest, 0) || t->rank == CVD_MAX_TRACE_LOOPS)
        return false;
    const int depth = t->rank++, inner = nest->rank - 1;
    t->sizes[depth] = nest->sizes[inner];
    t->roles[depth] = CVD_DEPTH;
    t->operands[CVD_Q].steps[depth] = cvd_traced_operand(product, nest, 0).steps[inner];
    t->operands[CVD_K].steps[depth] = cvd_traced_operand(product, nest, 1).steps[inner];
    if (cvd_trace_moves(t, CVD_Q, CVD_KEYS) || cvd_trace_moves(t, CVD_K, CVD_QUERIES)) {
        const cvd_traced keys = t->operands[CVD_Q];
        t->operands[CVD_Q] = t->operands[CVD_K];
        t->operands[CVD_K] = keys;
    }
    return !cvd_trace_moves(t, CVD_Q, CVD_KEYS) && !cvd_trace_moves(t, CVD_K, CVD_QUERIES);
}

/* Coalesces the trace, and says whether it then has the loops of an attention. */
static bool settle(cvd_trace *t)
{
    cvd_trace_coalesce(t);
    int own = 0;
    for (int loop = 0; loop < t->rank; loop++)
        own += t->roles[loop] != CVD_HEADS;
    return own == CVD_ATTENTION_LOOPS && t->rank <= CVD_MAX_RANK;
}

static bool has_dense_rows(const cvd_trace *t, int operand)
{
    const cvd_stride step =
        t->operands[operand].steps[cvd_trace_loop(t, operand == CVD_V ? CVD_WIDTH : CVD_DEPTH)];
    return step.pixels == 0 && step.channels == 1;
}

/* Reads Q, K or V from before a copy or a scale, unless that would make it slower to read. */
static bool skip_copy(cvd_attention_match *m, int operand)
{
    const cvd_layer *layer = source_of(m, operand, false);
    linear copy;
    if (!is_linear(m->graph, layer, &copy) || (copy.gains[0] != 0 && copy.gains[1] != 0))
        return false;
    const int side = copy.gains[1] != 0;
    cvd_trace t = m->trace;
    if ((operand == CVD_V && copy.gains[side] != 1) ||
        !cvd_trace_follow(&t, operand, operand, layer, &copy.nest, side) || !settle(&t) ||
        has_dense_rows(&t, operand) < has_dense_rows(&m->trace, operand))
        return false;
    m->trace = t;
    m->scale *= copy.gains[side];
    return true;
}

static bool recognise(cvd_attention_match *m, const cvd_layer *product, int side)
{
    start_at(m, product, side);
    if (!pass_softmax(m) || !pass_scales_and_addends(m) || !pass_product(m) || !settle(&m->trace))
        return false;
    for (int operand = CVD_Q; operand <= CVD_V; operand++)
        for (int i = 0; i < LONGEST_CHAIN && skip_copy(m, operand);)
            i++;
    return isnormal((float)m->scale);
}

cvd_status cvd_pass_attention(cvd_graph *graph, cvd_error *err)
{
    for (cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        for (int side = 0; side < 2 && is_product(layer); side++) {
            cvd_attention_match m = {.graph = graph, .scale = 1};
            if (graph->tensors[layer->outputs[0]].storage != CVD_STORED_INT64 &&
                recognise(&m, layer, side))
                CVD_TRY(cvd_attention_rewrite(layer, &m, err));
        }
    }
    return CVD_OK;
}
