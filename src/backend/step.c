#include "backend/step.h"

#include "base/arith.h"
#include "graph/placement.h"
#include "graph/quantisation/eligibility.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { MAX_DENSE_CHANNELS = 4 };

const char *cvd_precision_name(cvd_precision precision)
{
    static const char *const names[CVD_PRECISION_COUNT] = {
        [CVD_FP32] = "fp32",     [CVD_TF32] = "tf32", [CVD_FP16] = "fp16",
        [CVD_BFLOAT16] = "bf16", [CVD_INT8] = "int8", [CVD_FP8] = "fp8"};
    return names[precision];
}

cvd_view cvd_view_make(cvd_dtype type, int64_t n, int64_t c, int64_t h, int64_t w, int64_t pitch)
{
    assert(pitch >= c);
    return (cvd_view){.type = type,
                      .scale = 1,
                      .dims = {n, c, h, w},
                      .strides = {h * w * pitch, 1, w * pitch, pitch}};
}

size_t cvd_view_bytes(const cvd_view *view)
{
    return (size_t)(view->dims[CVD_N] * view->strides[CVD_N]) * cvd_dtype_bytes(view->type);
}

int64_t cvd_view_pixels(const cvd_view *view)
{
    return view->dims[CVD_N] * view->dims[CVD_H] * view->dims[CVD_W];
}

int64_t cvd_view_elements(const cvd_view *view)
{
    return cvd_view_pixels(view) * view->dims[CVD_C];
}

cvd_view cvd_tensor_view(const cvd_graph *graph, int tensor, int batch, cvd_precision precision)
{
    const cvd_shape *shape = &graph->tensors[tensor].shape;
    assert(shape->rank == 2 || shape->rank == CVD_VIEW_RANK);
    int64_t dims[CVD_VIEW_RANK] = {1, 1, 1, 1};
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = shape->dims[axis] == CVD_BATCH ? batch : shape->dims[axis];

    const cvd_quantisation quantisation = graph->tensors[tensor].quantisation;
    const cvd_storage storage = graph->tensors[tensor].storage;
    const cvd_dtype type = cvd_is_quantised(quantisation) ? quantisation.type
                           : storage == CVD_STORED_INT64  ? CVD_I64
                           : storage == CVD_STORED_FP32   ? CVD_F32
                                                          : cvd_precision_storage(precision);
    const bool dense =
        graph->tensors[tensor].producer == CVD_NO_LAYER && dims[CVD_C] <= MAX_DENSE_CHANNELS;
    const int64_t multiple = dense ? 1 : CVD_PITCH_BYTES / (int64_t)cvd_dtype_bytes(type);
    const cvd_home home = cvd_tensor_home(graph, tensor);
    cvd_view view = cvd_view_make(type, dims[CVD_N], dims[CVD_C], dims[CVD_H], dims[CVD_W],
                                  cvd_round_up(home.channels, multiple));
    view.start_bytes = home.first_channel * (int64_t)cvd_dtype_bytes(type);
    view.scale = cvd_is_quantised(quantisation) ? quantisation.scale : 1;
    return view;
}

static bool is_tied(const cvd_graph *graph, const cvd_layer *conv)
{
    const int index = conv->weight_scales ? cvd_layer_projection(graph, conv) : CVD_NO_LAYER;
    if (index == CVD_NO_LAYER || !graph->layers[index].weight_scales)
        return false;
    const cvd_layer *projection = &graph->layers[index];
    const cvd_quantisation own = graph->tensors[conv->inputs[0]].quantisation;
    const cvd_quantisation other = graph->tensors[projection->inputs[0]].quantisation;
    bool tied = cvd_is_quantised(own) && own.type == other.type;
    for (int k = 0; tied && k < conv->operation.conv.filters; k++) {
        const double unit = (double)own.scale * conv->weight_scales[k];
        tied = fabs((double)other.scale * projection->weight_scales[k] - unit) <= 1e-6 * unit;
    }
    return tied;
}

/* The index of the value that stands for the tensor. A new one is given `role`. */
static int value_for(cvd_step *step, int tensors[CVD_MAX_VALUES], int tensor, cvd_value_role role)
{
    for (int v = 0; v < step->value_count; v++)
        if (tensors[v] == tensor)
            return v;
    assert(step->value_count < CVD_MAX_VALUES);
    tensors[step->value_count] = tensor;
    step->values[step->value_count].role = role;
    return step->value_count++;
}

/* Narrows a concat to the inputs that it has to copy, and returns the channel where they start. */
static int64_t drop_placed_inputs(const cvd_graph *graph, cvd_layer *concat, int64_t *channels)
{
    const cvd_home home = cvd_tensor_home(graph, concat->outputs[0]);
    const int end = concat->input_count - home.trailing_inputs;
    int64_t first = 0;
    concat->input_count = 0;
    for (int i = 0; i < end; i++) {
        const bool copied = i >= home.leading_inputs;
        *(copied ? channels : &first) += graph->tensors[concat->inputs[i]].shape.dims[1];
        if (copied)
            concat->inputs[concat->input_count++] = concat->inputs[i];
    }
    return first;
}

static cvd_step make_step(const cvd_graph *graph, const cvd_layer *layers, int layer_count,
                          int batch, cvd_precision precision, int tensors[CVD_MAX_VALUES])
{
    cvd_step step;
    memset(&step, 0, sizeof step);
    step.precision = cvd_precision_is_quantised(precision) ? CVD_FP16 : precision;
    step.node_count = layer_count;

    int reads[CVD_MAX_VALUES] = {0};
    for (int i = 0; i < layer_count; i++) {
        const cvd_layer *layer = &layers[i];
        cvd_node *node = &step.nodes[i];
        node->operation = layer->operation;
        node->weights = layer->weights;
        node->bias = layer->bias;
        /* A simulated graph has weight scales too, but runs in floating point. */
        if (cvd_is_quantised(graph->tensors[layer->inputs[0]].quantisation))
            node->weight_scales = layer->weight_scales;
        node->input_count = layer->input_count;
        for (int j = 0; j < layer->input_count; j++) {
            node->inputs[j] = value_for(&step, tensors, layer->inputs[j], CVD_VALUE_INPUT);
            reads[node->inputs[j]]++;
        }
        for (int j = 0; j < layer->output_count; j++)
            node->outputs[j] = value_for(&step, tensors, layer->outputs[j], CVD_VALUE_OUTPUT);
        node->tied = layer->input_count > 1 &&
                     step.values[node->inputs[1]].role != CVD_VALUE_INPUT && is_tied(graph, layer);
    }
    bool all_fp32 = cvd_precision_storage(precision) != CVD_F32;
    for (int v = 0; v < step.value_count; v++) {
        cvd_value *value = &step.values[v];
        value->view = cvd_tensor_view(graph, tensors[v], batch, precision);
        all_fp32 &= value->view.type == CVD_F32;
        if (cvd_dtype_is_quantised(value->view.type))
            step.precision = precision;
        if (value->role == CVD_VALUE_OUTPUT && reads[v] > 0 &&
            reads[v] == graph->tensors[tensors[v]].readers)
            value->role = CVD_VALUE_INNER;
    }
    step.precision = all_fp32 ? CVD_FP32 : step.precision;
    return step;
}

cvd_step cvd_step_from_layers(const cvd_graph *graph, const int *layers, int layer_count, int batch,
                              cvd_precision precision, int tensors[CVD_MAX_VALUES])
{
    assert(layer_count >= 1 && layer_count <= CVD_MAX_NODES);
    cvd_layer own[CVD_MAX_NODES];
    for (int i = 0; i < layer_count; i++)
        own[i] = graph->layers[layers[i]];
    if (layer_count > 1 || own->operation.op != CVD_OP_CONCAT || own->operation.concat.run)
        return make_step(graph, own, layer_count, batch, precision, tensors);
    assert(!cvd_layer_is_view(graph, layers[0]));
    int64_t channels = 0;
    const int64_t first = drop_placed_inputs(graph, own, &channels);
    cvd_step step = make_step(graph, own, 1, batch, precision, tensors);
    cvd_view *output = &step.values[step.nodes[0].output].view;
    output->dims[CVD_C] = channels;
    output->start_bytes += first * (int64_t)cvd_dtype_bytes(output->type);
    return step;
}

bool cvd_step_is_mixed(const cvd_step *step)
{
    bool mixed = false;
    for (const cvd_value *value = step->values; value < step->values + step->value_count; value++)
        mixed |= !cvd_dtype_is_quantised(value->view.type) &&
                 value->view.type != cvd_precision_storage(step->precision);
    return mixed;
}

bool cvd_node_is_integer(const cvd_step *step, const cvd_node *node)
{
    const cvd_operation *operation = &node->operation;
    const bool gives_index =
        operation->op == CVD_OP_REDUCE && operation->reduce.fold == CVD_FOLD_ARGMAX;
    bool integer = !gives_index && cvd_node_output(step, node)->type == CVD_I64;
    for (int i = 0; i < node->input_count; i++)
        integer |= cvd_node_input(step, node, i)->type == CVD_I64;
    return integer && cvd_operator_of(operation->op)->takes_integers;
}

const cvd_view *cvd_node_input(const cvd_step *step, const cvd_node *node, int index)
{
    return &step->values[node->inputs[index]].view;
}

const cvd_view *cvd_node_output(const cvd_step *step, const cvd_node *node)
{
    return &step->values[node->output].view;
}

int cvd_node_output_count(const cvd_node *node)
{
    return 1 + cvd_operator_of(node->operation.op)->further_outputs;
}

size_t cvd_node_weight_count(const cvd_step *step, const cvd_node *node)
{
    const int64_t *dims = cvd_node_input(step, node, 0)->dims;
    const cvd_shape input = {CVD_VIEW_RANK, {dims[0], dims[1], dims[2], dims[3]}};
    return cvd_operation_weight_count(&node->operation, &input);
}

size_t cvd_node_bias_count(const cvd_step *step, const cvd_node *node)
{
    const bool has_bias = cvd_operator_of(node->operation.op)->has_bias;
    return has_bias ? (size_t)cvd_node_output(step, node)->dims[CVD_C] : 0;
}

cvd_operands cvd_node_operands(const cvd_step *step, const cvd_node *node)
{
    cvd_operands x = {.operation = &node->operation,
                      .input_count = node->input_count,
                      .output_dims = cvd_node_output(step, node)->dims,
                      .output_is_integer = cvd_node_output(step, node)->type == CVD_I64,
                      .weights = node->weights,
                      .bias = node->bias,
                      .node = node};
    for (int i = 0; i < node->input_count; i++)
        x.input_dims[i] = cvd_node_input(step, node, i)->dims;
    return x;
}

double cvd_node_terms(const cvd_step *step, const cvd_node *node)
{
    const cvd_operator *definition = cvd_operator_of(node->operation.op);
    const cvd_operands x = cvd_node_operands(step, node);
    return definition->terms ? definition->terms(&x) : 1;
}

const cvd_node *cvd_step_producer(const cvd_step *step, int value)
{
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++)
        for (int i = 0; i < cvd_node_output_count(node); i++)
            if (node->outputs[i] == value)
                return node;
    return NULL;
}

int cvd_step_reads(const cvd_step *step, int value)
{
    int reads = 0;
    for (int i = 0; i < step->node_count; i++)
        for (int j = 0; j < step->nodes[i].input_count; j++)
            reads += step->nodes[i].inputs[j] == value;
    return reads;
}

static bool could_share(const cvd_step *step, int input, int output)
{
    const cvd_value *a = &step->values[input], *b = &step->values[output];
    return a->role == CVD_VALUE_INPUT && b->role == CVD_VALUE_OUTPUT &&
           cvd_step_reads(step, input) == 1 && a->view.type == b->view.type &&
           memcmp(a->view.dims, b->view.dims, sizeof a->view.dims) == 0 &&
           memcmp(a->view.strides, b->view.strides, sizeof a->view.strides) == 0;
}

bool cvd_step_residual(const cvd_step *step, int *residual, int *output)
{
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++) {
        const cvd_op op = node->operation.op;
        if (!cvd_op_convolves(op) && op != CVD_OP_ADD)
            continue;
        for (int i = cvd_op_convolves(op); i < node->input_count; i++) {
            if (could_share(step, node->inputs[i], node->output)) {
                *residual = node->inputs[i];
                *output = node->output;
                return true;
            }
        }
    }
    return false;
}

double cvd_step_flops(const cvd_step *step)
{
    double flops = 0;
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++)
        if (cvd_operator_of(node->operation.op)->multiply_adds)
            flops += 2 * cvd_node_terms(step, node) *
                     (double)cvd_view_elements(cvd_node_output(step, node));
    return flops;
}

/* At most this many of an operand's elements are read: fewer than its tensor has, for a slice. */
static double accessed_elements(const cvd_step *step, const cvd_node *node,
                                const cvd_loop_nest *nest, int operand)
{
    double count = nest->per_image ? (double)cvd_node_output(step, node)->dims[CVD_N] : 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride stride = nest->operands[operand].steps[axis];
        if (stride.pixels || stride.channels)
            count *= nest->sizes[axis];
    }
    return nest->extent ? count * cvd_node_terms(step, node) : count;
}

static bool reads_one_place_twice(const cvd_node *node, const cvd_loop_nest *nest)
{
    const cvd_access *a = &nest->operands[0], *b = &nest->operands[1];
    return nest->operand_count == 2 && !a->in_weights && !b->in_weights &&
           node->inputs[0] == node->inputs[1] && !memcmp(&a->start, &b->start, sizeof a->start) &&
           !memcmp(a->steps, b->steps, (size_t)nest->rank * sizeof *a->steps);
}

static double elements_read(const cvd_step *step, int value)
{
    const double all = (double)cvd_view_elements(&step->values[value].view);
    double count = 0;
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++) {
        const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
        for (int i = 0; !nest && i < node->input_count; i++)
            if (node->inputs[i] == value)
                return all;
        for (int i = 0; nest && i < nest->operand_count - reads_one_place_twice(node, nest); i++)
            if (!nest->operands[i].in_weights && node->inputs[cvd_nest_input(nest, i)] == value)
                count += accessed_elements(step, node, nest, i);
    }
    return count < all ? count : all;
}

double cvd_step_bytes(const cvd_step *step)
{
    double bytes = 0;
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++) {
        const size_t weight_bytes = cvd_node_is_quantised_conv(step, node)
                                        ? 1
                                        : cvd_dtype_bytes(cvd_precision_storage(step->precision));
        bytes += (double)(cvd_node_weight_count(step, node) * weight_bytes +
                          cvd_node_bias_count(step, node) * sizeof(float));
    }
    for (int v = 0; v < step->value_count; v++) {
        const cvd_view *view = &step->values[v].view;
        if (step->values[v].role == CVD_VALUE_INPUT)
            bytes += elements_read(step, v) * (double)cvd_dtype_bytes(view->type);
        else if (step->values[v].role == CVD_VALUE_OUTPUT)
            bytes += (double)cvd_view_elements(view) * (double)cvd_dtype_bytes(view->type);
    }
    return bytes;
}

static void add_depth(cvd_conv *conv, const cvd_depth *depth)
{
    const int volumes = conv->h / depth->height / depth->planes; /* of an image */
    conv->d = depth->planes;
    conv->o = cvd_depth_outputs(depth);
    conv->t = depth->size;
    conv->stride_d = depth->stride;
    conv->dilation_d = depth->dilation;
    conv->pad_front = depth->pad_before;
    conv->pad_back = depth->pad_after;
    conv->n *= volumes * conv->o;
    conv->h = depth->height;
    conv->p /= volumes * conv->o;
}

cvd_conv cvd_node_conv(const cvd_step *step, const cvd_node *node)
{
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    static const cvd_window none;
    const cvd_window *own = cvd_operation_window(&node->operation), *window = own ? own : &none;
    cvd_conv conv = {
        .n = (int)x->dims[CVD_N],
        .c = (int)x->dims[CVD_C],
        .h = (int)x->dims[CVD_H],
        .w = (int)x->dims[CVD_W],
        .k = (int)y->dims[CVD_C],
        .p = (int)y->dims[CVD_H],
        .q = (int)y->dims[CVD_W],
        .r = window->size[0],
        .s = window->size[1],
        .stride_h = window->stride[0],
        .stride_w = window->stride[1],
        .dilation_h = window->dilation[0],
        .dilation_w = window->dilation[1],
        .pad_top = window->pad_before[0],
        .pad_left = window->pad_before[1],
        .pad_bottom = window->pad_after[0],
        .pad_right = window->pad_after[1],
        .groups = cvd_op_convolves(node->operation.op) ? node->operation.conv.groups : 0,
        .x_pitch = (int)x->strides[CVD_W],
        .y_pitch = (int)y->strides[CVD_W],
        .residual_pitch =
            node->input_count > 1 ? (int)cvd_node_input(step, node, 1)->strides[CVD_W] : 0,
        .activation = node->operation.activation,
    };
    const cvd_depth *depth = cvd_operation_depth(&node->operation);
    if (depth)
        add_depth(&conv, depth);
    return conv;
}
