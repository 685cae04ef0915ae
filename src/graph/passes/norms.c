/* Finds (x - mean) / sqrt(mean((x - mean)^2) + epsilon), which exporters write as seven layers, and
 * makes it one `normalise`. A product and a sum per channel after a norm become one `scale`. */
#include "graph/activation.h"
#include "graph/passes/simplify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const cvd_loop_nest *nest_of(const cvd_layer *layer)
{
    return cvd_operation_nest(&layer->operation);
}

static bool is_map(const cvd_layer *layer, cvd_function_kind kind, int input_count)
{
    return layer && layer->operation.op == CVD_OP_MAP &&
           layer->operation.map.function.kind == kind && layer->input_count == input_count;
}

static bool is_mean(const cvd_layer *layer)
{
    return layer && layer->operation.op == CVD_OP_REDUCE &&
           layer->operation.reduce.fold == CVD_FOLD_MEAN && nest_of(layer)->operand_count == 1;
}

static bool same_access(const cvd_access *a, const cvd_access *b, int rank)
{
    return !a->in_weights && !b->in_weights && !memcmp(&a->start, &b->start, sizeof a->start) &&
           !memcmp(a->steps, b->steps, (size_t)rank * sizeof *a->steps);
}

/* The layer behind an operand, if the reader takes each of its results at the same loop indices.
 * An axis that the result lacks is broadcast. */
static const cvd_layer *source(const cvd_graph *graph, const cvd_layer *reader, int operand)
{
    const cvd_loop_nest *own = nest_of(reader);
    if (own->operands[operand].in_weights)
        return NULL;
    const int tensor = reader->inputs[cvd_nest_input(own, operand)];
    const int producer = graph->tensors[tensor].producer;
    const cvd_layer *layer = producer == CVD_NO_LAYER ? NULL : &graph->layers[producer];
    const cvd_loop_nest *other = layer ? nest_of(layer) : NULL;
    bool follows = other && other->rank == own->rank && other->per_image == own->per_image &&
                   layer->operation.activation == CVD_ACTIVATION_NONE &&
                   cvd_tensor_has_network_type(graph, tensor) &&
                   same_access(&own->operands[operand], &other->output, own->rank);
    for (int axis = 0; follows && axis < own->rank; axis++) {
        const cvd_stride step = other->output.steps[axis];
        follows = (!step.pixels && !step.channels) || own->sizes[axis] == other->sizes[axis];
    }
    return follows ? layer : NULL;
}

/* Whether two layers go through the same elements of one tensor with their first operands. */
static bool read_alike(const cvd_layer *a, const cvd_layer *b)
{
    const cvd_loop_nest *x = nest_of(a), *y = nest_of(b);
    return a->inputs[0] == b->inputs[0] && x->rank == y->rank &&
           !memcmp(x->sizes, y->sizes, (size_t)x->rank * sizeof *x->sizes) &&
           same_access(&x->operands[0], &y->operands[0], x->rank);
}

/* The axes over which the layer subtracts its input's mean from it, or 0. */
static unsigned centred_axes(const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_layer *mean = is_map(layer, CVD_FN_SUB, 2) ? source(graph, layer, 1) : NULL;
    return is_mean(mean) && read_alike(layer, mean) ? nest_of(mean)->marked : 0;
}

/* Whether the layer is this function of a tensor and then one number, which is its only weight. */
static bool takes_number(const cvd_layer *layer, cvd_function_kind kind)
{
    return is_map(layer, kind, 1) && nest_of(layer)->weight_count == 1 &&
           nest_of(layer)->operands[1].in_weights;
}

static const cvd_layer *squared_by(const cvd_graph *graph, const cvd_layer *layer)
{
    const bool squares =
        (takes_number(layer, CVD_FN_POW) && layer->weights[0] == 2) ||
        (is_map(layer, CVD_FN_MUL, 2) && source(graph, layer, 0) == source(graph, layer, 1));
    return squares ? source(graph, layer, 0) : NULL;
}

static bool has_loops_of(const cvd_layer *a, const cvd_layer *b)
{
    return !memcmp(nest_of(a)->sizes, nest_of(b)->sizes, (size_t)nest_of(a)->rank * sizeof(int));
}

static void join_norm(const cvd_graph *graph, cvd_layer *divide)
{
    const cvd_layer *centred = source(graph, divide, 0), *root = source(graph, divide, 1);
    const unsigned axes = centred_axes(graph, centred);
    const cvd_layer *sum = is_map(root, CVD_FN_SQRT, 1) ? source(graph, root, 0) : NULL;
    const cvd_layer *variance = takes_number(sum, CVD_FN_ADD) ? source(graph, sum, 0) : NULL;
    if (!axes || !is_mean(variance) || nest_of(variance)->marked != axes)
        return;
    const cvd_layer *again = squared_by(graph, source(graph, variance, 0));
    const float epsilon = sum->weights[0];
    if (centred_axes(graph, again) != axes || !read_alike(centred, again) ||
        !has_loops_of(divide, centred) || !has_loops_of(variance, centred) ||
        !(epsilon > 0 && isfinite(epsilon)) ||
        !cvd_tensor_has_network_type(graph, centred->inputs[0]))
        return;
    cvd_loop_nest nest = *nest_of(divide);
    nest.marked = axes;
    nest.operand_count = 1;
    nest.operands[0] = nest_of(centred)->operands[0];
    nest.operands[1] = (cvd_access){0};
    divide->operation = (cvd_operation){.op = CVD_OP_NORMALISE,
                                        .activation = divide->operation.activation,
                                        .normalise = {nest, epsilon}};
    divide->input_count = 1;
    divide->inputs[0] = centred->inputs[0];
}

/* Reads the constant operand of a map that leaves its input in place, if that is finite and has a
 * value for each channel. */
static bool read_per_channel(const cvd_graph *graph, const cvd_layer *map, float *values)
{
    const cvd_loop_nest *nest = nest_of(map);
    const int own = nest->operands[0].in_weights;
    const cvd_access *constant = &nest->operands[!own];
    const cvd_shape *shape = &graph->tensors[map->outputs[0]].shape;
    bool fits = cvd_operand_follows(nest, own, true) &&
                cvd_shape_equal(shape, &graph->tensors[map->inputs[0]].shape);
    for (int axis = 0; axis < nest->rank; axis++)
        fits &= !nest->output.steps[axis].pixels || !constant->steps[axis].channels;
    for (int c = 0; fits && c < shape->dims[1]; c++) {
        int index = constant->start.channels;
        for (int axis = 0; axis < nest->rank; axis++)
            if (nest->output.steps[axis].channels)
                index += c / nest->output.steps[axis].channels % nest->sizes[axis] *
                         constant->steps[axis].channels;
        values[c] = map->weights[index];
        fits = isfinite(values[c]);
    }
    return fits;
}

static const cvd_layer *plain_producer(const cvd_graph *graph, const cvd_layer *layer, cvd_op op)
{
    const int producer = cvd_private_producer(graph, layer->inputs[0]);
    const cvd_layer *found = producer == CVD_NO_LAYER ? NULL : &graph->layers[producer];
    return found && found->operation.op == op &&
                   found->operation.activation == CVD_ACTIVATION_NONE &&
                   cvd_tensor_has_network_type(graph, layer->inputs[0])
               ? found
               : NULL;
}

/* A product after a norm becomes a scale. A sum after both becomes one in the product's stead. */
static cvd_status join_affine(const cvd_graph *graph, cvd_layer *map, cvd_error *err)
{
    const cvd_layer *scale =
        is_map(map, CVD_FN_ADD, 1) ? plain_producer(graph, map, CVD_OP_SCALE) : NULL;
    if ((!scale && !is_map(map, CVD_FN_MUL, 1)) ||
        !plain_producer(graph, scale ? scale : map, CVD_OP_NORMALISE))
        return CVD_OK;
    const size_t channels = (size_t)graph->tensors[map->outputs[0]].shape.dims[1];
    float *gains = calloc(channels, sizeof *gains), *offsets = calloc(channels, sizeof *offsets);
    const bool has_room = gains && offsets;
    if (!has_room || !read_per_channel(graph, map, scale ? offsets : gains)) {
        free(gains);
        free(offsets);
        return has_room ? CVD_OK : cvd_graph_out_of_memory(err);
    }
    for (size_t c = 0; scale && c < channels; c++) {
        gains[c] = scale->weights[c];
        offsets[c] += scale->bias[c];
    }
    free(map->weights);
    map->weights = gains;
    map->bias = offsets;
    map->operation = (cvd_operation){.op = CVD_OP_SCALE, .activation = map->operation.activation};
    map->inputs[0] = (scale ? scale : map)->inputs[0];
    return CVD_OK;
}

cvd_status cvd_pass_join_norms(cvd_graph *graph, cvd_error *err)
{
    for (cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        if (!cvd_tensor_has_network_type(graph, layer->outputs[0]))
            continue;
        if (is_map(layer, CVD_FN_DIV, 2))
            join_norm(graph, layer);
        CVD_TRY(join_affine(graph, layer, err));
    }
    return CVD_OK;
}
