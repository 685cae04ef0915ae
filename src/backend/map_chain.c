#include "backend/map_chain.h"

#include "backend/weights.h"
#include "graph/activation.h"

#include <string.h>

static bool is_link(const cvd_operation *operation)
{
    return CVD_MAP_CHAIN_OPS >> operation->op & 1 &&
           !cvd_function_quantises(cvd_operation_function(operation).kind);
}

/* An inner result differs from the reference's in its last digits, and a trial cannot choose it. So
 * it may go only where the function has no step, no pole and no gap in its domain. */
static bool is_smooth_in(cvd_function_kind kind, int operand)
{
    switch (kind) {
    case CVD_FN_DIV:
    case CVD_FN_MASK:
        return operand == 0;
    case CVD_FN_COPY:
    case CVD_FN_NEG:
    case CVD_FN_ABS:
    case CVD_FN_ADD:
    case CVD_FN_SUB:
    case CVD_FN_MUL:
    case CVD_FN_MIN:
    case CVD_FN_MAX:
    case CVD_FN_PRELU:
        return true;
    default:
        return cvd_function_is_activation(kind);
    }
}

/* How many of the layer's reads of the tensor could come from a register. */
static int register_reads(const cvd_layer *layer, int tensor)
{
    const cvd_loop_nest *nest = cvd_operation_nest(&layer->operation);
    int reads = 0;
    for (int i = 0; !nest && i < layer->input_count; i++)
        reads += layer->inputs[i] == tensor;
    for (int i = 0; nest && i < nest->operand_count; i++)
        reads += cvd_operand_follows(nest, i, true) &&
                 layer->inputs[cvd_nest_input(nest, i)] == tensor &&
                 is_smooth_in(layer->operation.map.function.kind, i);
    return reads;
}

/* The latest link before the group whose result only the group reads, or CVD_NO_LAYER. */
static int next_link(const cvd_graph *graph, const cvd_group *group)
{
    int latest = CVD_NO_LAYER;
    for (int member = 0; member < group->layer_count; member++) {
        const cvd_layer *layer = &graph->layers[group->layers[member]];
        for (const int *t = layer->inputs; t < layer->inputs + layer->input_count; t++) {
            const int producer = graph->tensors[*t].producer;
            int reads = 0;
            for (int other = 0; other < group->layer_count; other++)
                reads += register_reads(&graph->layers[group->layers[other]], *t);
            if (producer > latest && producer < group->layers[0] &&
                is_link(&graph->layers[producer].operation) && reads == graph->tensors[*t].readers)
                latest = producer;
        }
    }
    return latest;
}

void cvd_offer_map_chain(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    for (int layer = is_link(&graph->layers[last].operation) ? last : CVD_NO_LAYER;
         layer != CVD_NO_LAYER &&
         cvd_group_add(&group, graph, layer, graph->layers[layer].operation.op);
         layer = next_link(graph, &group))
        cvd_offer(out, &group);
}

/* The last link that reads this one's result, or the link itself. */
static int last_reader(const cvd_step *step, int link)
{
    int last = link;
    for (int later = link + 1; later < step->node_count; later++)
        for (int i = 0; i < step->nodes[later].input_count; i++)
            last = step->nodes[later].inputs[i] == step->nodes[link].output ? later : last;
    return last;
}

const char *cvd_map_chain_refusal(const cvd_step *step)
{
    if (step->node_count > 1 && !cvd_step_matches(step, cvd_offer_map_chain))
        return "fuses only elementwise layers";
    for (int v = 0; v < step->value_count; v++)
        if (step->values[v].view.type == CVD_I64)
            return "takes only floats";
    const int64_t *dims = cvd_node_output(step, &step->nodes[0])->dims;
    for (int link = 0, saved_until = 0; link < step->node_count; link++) {
        if (memcmp(cvd_node_output(step, &step->nodes[link])->dims, dims,
                   CVD_VIEW_RANK * sizeof *dims) != 0)
            return "needs results of one shape";
        if (last_reader(step, link) <= link + 1)
            continue;
        if (saved_until > link)
            return "keeps only one result beside the last";
        saved_until = last_reader(step, link);
    }
    return NULL;
}

cvd_coalesced cvd_link_loops(const cvd_step *step, int link)
{
    cvd_node node = step->nodes[link];
    if (node.operation.op == CVD_OP_MAP)
        return cvd_coalesce_loops(step, &node);
    const int64_t *dims = cvd_node_output(step, &node)->dims;
    const cvd_access in_order = {.steps = {{.pixels = 1}, {.channels = 1}}};
    const cvd_access by_channel = {.steps = {{0}, {.channels = 1}}, .in_weights = true};
    const bool scales = node.operation.op == CVD_OP_SCALE;
    const cvd_loop_nest nest = {.rank = 2,
                                .sizes = {(int)(dims[CVD_H] * dims[CVD_W]), (int)dims[CVD_C]},
                                .per_image = true,
                                .operand_count = scales ? 2 : node.input_count,
                                .operands = {in_order, scales ? by_channel : in_order},
                                .output = in_order};
    node.operation = (cvd_operation){.op = CVD_OP_MAP, .map.nest = nest};
    return cvd_coalesce_loops(step, &node);
}

static cvd_status bind_link(cvd_link *out, const cvd_step *step, int link,
                            const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[link];
    const cvd_op op = node->operation.op;
    const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
    *out = (cvd_link){.function = cvd_operation_function(&node->operation),
                      .saves = last_reader(step, link) > link + 1,
                      .activation = node->operation.activation};
    if (op == CVD_OP_ADD || op == CVD_OP_SCALE)
        out->function.kind = op == CVD_OP_ADD ? CVD_FN_ADD : CVD_FN_MUL;
    const size_t count = cvd_node_weight_count(step, node);
    const float *d_weights = NULL;
    if (count > 0)
        CVD_TRY(
            cvd_weight_pool_floats(binding->weights, node->weights, count, count, &d_weights, err));
    if (op == CVD_OP_SCALE)
        CVD_TRY(
            cvd_weight_pool_floats(binding->weights, node->bias, count, count, &out->d_bias, err));
    for (int i = 0; i < 1 + cvd_function_is_binary(out->function.kind); i++) {
        out->sources[i] = CVD_FROM_MEMORY;
        if (nest ? nest->operands[i].in_weights : i == node->input_count) {
            out->d_operands[i] = d_weights;
            continue;
        }
        const int value = node->inputs[nest ? cvd_nest_input(nest, i) : i];
        const cvd_node *producer = cvd_step_producer(step, value);
        out->d_operands[i] = binding->d_values[value];
        out->types[i] = step->values[value].view.type;
        if (producer)
            out->sources[i] = producer + 1 == node ? CVD_FROM_LAST : CVD_FROM_SAVED;
    }
    return CVD_OK;
}

cvd_status cvd_map_chain_bind(cvd_map_chain *out, const cvd_step *step, const cvd_binding *binding,
                              cvd_error *err)
{
    const cvd_node *last = &step->nodes[step->node_count - 1];
    *out = (cvd_map_chain){.count = step->node_count,
                           .d_output = binding->d_values[last->output],
                           .output_type = cvd_node_output(step, last)->type};
    for (int link = 0; link < step->node_count; link++)
        CVD_TRY(bind_link(&out->links[link], step, link, binding, err));
    return CVD_OK;
}
