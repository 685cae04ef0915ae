/* LSTM, GRU and RNN. A node's variant is its number of gates. */
#include "formats/onnx/node.h"
#include "graph/build/recurrence.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { X, W, R, B, SEQUENCE_LENS, INITIAL_H, INITIAL_C, P, INPUTS };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

/* Each takes that many parameters, from activation_alpha and then activation_beta. */
static const struct {
    const char *name;
    cvd_function defaults;
    int parameters;
} activations[] = {
    {"Sigmoid", {CVD_FN_SIGMOID, 0, 0}, 0},
    {"Tanh", {CVD_FN_TANH, 0, 0}, 0},
    {"Relu", {CVD_FN_CLIP, 0, INFINITY}, 0},
    {"Softplus", {CVD_FN_SOFTPLUS, 0, 0}, 0},
    {"Softsign", {CVD_FN_SOFTSIGN, 0, 0}, 0},
    {"LeakyRelu", {CVD_FN_LEAKY_RELU, 0.01F, 0}, 1},
    {"ThresholdedRelu", {CVD_FN_THRESHOLDED_RELU, 1, 0}, 1},
    {"Elu", {CVD_FN_ELU, 1, 1}, 1},
    {"HardSigmoid", {CVD_FN_HARD_SIGMOID, 0.2F, 0.5F}, 2},
    {"Affine", {CVD_FN_AFFINE, 1, 0}, 2},
    {"ScaledTanh", {CVD_FN_SCALED_TANH, 1, 1}, 2},
};

/* taken[] counts the alphas and the betas that earlier activations have used. */
static cvd_function read_activation(const cvd_onnx_node *node, const char *name, size_t taken[2])
{
    for (size_t i = 0; i < CVD_COUNT(activations); i++) {
        if (strcasecmp(name, activations[i].name) != 0)
            continue;
        cvd_function function = activations[i].defaults;
        for (int p = 0; p < activations[i].parameters; p++) {
            const Onnx__Attribute *list =
                cvd_onnx_attribute(node, p ? "activation_beta" : "activation_alpha");
            if (list && taken[p] < list->n_floats)
                *(p ? &function.beta : &function.alpha) = list->floats[taken[p]++];
        }
        return function;
    }
    cvd_builder_set_error(node->b, false, "the activation \"%.64s\" is not supported", name);
    return (cvd_function){0};
}

/* Gives whether the directions have the same ones. */
static bool read_activations(const cvd_onnx_node *node, int directions,
                             cvd_function out[2][CVD_CELL_FUNCTIONS])
{
    const int each = node->variant == CVD_RNN_GATES ? 1 : node->variant - 1;
    const Onnx__Attribute *names = cvd_onnx_attribute(node, "activations");
    const size_t given = names ? names->n_strings : 0;
    /* An RNN's default list has two names, whatever its direction. */
    if (given && given != (size_t)directions * (size_t)each && !(each == 1 && given == 2)) {
        cvd_builder_set_error(node->b, false, "it names %zu activations, and needs %d", given,
                              directions * each);
        return true;
    }
    size_t taken[2] = {0};
    bool same = true;
    for (int direction = 0; direction < directions; direction++) {
        for (int i = 0; i < each; i++) {
            const char *usual = i == 0 && each > 1 ? "Sigmoid" : "Tanh";
            const cvd_function f = out[direction][i] = read_activation(
                node, given ? cvd_onnx_text(names->strings[direction * each + i]) : usual, taken);
            same &=
                f.kind == out[0][i].kind && f.alpha == out[0][i].alpha && f.beta == out[0][i].beta;
        }
    }
    return same;
}

/* The input, with its sequences first. NULL if it is absent, or after a failure. */
static cvd_array *read_input(const cvd_onnx_node *node, int input, cvd_shape wanted)
{
    static const char *const names[INPUTS] = {"X",         "W",         "R", "B", "sequence_lens",
                                              "initial_h", "initial_c", "P"};
    cvd_array *x = cvd_onnx_input(node, input);
    if (!x)
        return NULL;
    if (!cvd_shape_equal(&x->shape, &wanted))
        return cvd_build_fail(node->b, "its %s has shape %s, and needs %s", names[input],
                              cvd_shape_format(&x->shape).text, cvd_shape_format(&wanted).text);
    if (cvd_type_is_integer(x->type) != (input == SEQUENCE_LENS))
        return cvd_build_fail(node->b, "its %s cannot be %s", names[input],
                              cvd_type_of(x->type)->name);
    const bool is_state = input == INITIAL_H || input == INITIAL_C;
    if (input == X || is_state)
        x = cvd_onnx_int(node, "layout", 0) ? x : cvd_build_move_axis(node->b, x, 1, 0);
    const bool by_sequence = input == X || input == SEQUENCE_LENS || is_state;
    return x && cvd_builder_keeps_rows(node->b, x, by_sequence ? ~1U : ~0U) ? x : NULL;
}

static void read_inputs(const cvd_onnx_node *node, cvd_recurrent_layer *layer)
{
    const cvd_cell *cell = &layer->cell;
    const bool batch_first = cvd_onnx_int(node, "layout", 0);
    const cvd_shape x = node->inputs[X]->shape;
    const int64_t directions = cvd_cell_directions(cell), hidden = cell->hidden;
    const int64_t rows = cell->gates * hidden, sequences = x.dims[!batch_first];
    const cvd_shape state = {
        3, {batch_first ? sequences : directions, batch_first ? directions : sequences, hidden}};
    layer->x = read_input(node, X, x);
    layer->input_weights = read_input(node, W, (cvd_shape){3, {directions, rows, x.dims[2]}});
    layer->weights = read_input(node, R, (cvd_shape){3, {directions, rows, hidden}});
    layer->biases = read_input(node, B, (cvd_shape){2, {directions, 2 * rows}});
    layer->lengths = read_input(node, SEQUENCE_LENS, (cvd_shape){1, {sequences}});
    layer->first[0] = read_input(node, INITIAL_H, state);
    if (cell->gates != CVD_LSTM_GATES)
        return;
    layer->first[1] = read_input(node, INITIAL_C, state);
    layer->peepholes = read_input(node, P, (cvd_shape){2, {directions, 3 * hidden}});
}

static cvd_recurrent_result build_direction(cvd_builder *b, cvd_recurrent_layer layer,
                                            int direction)
{
    cvd_array **weights[] = {&layer.input_weights, &layer.weights, &layer.biases, &layer.peepholes};
    for (size_t i = 0; i < CVD_COUNT(weights); i++)
        *weights[i] = cvd_build_slice(b, *weights[i], 0, direction, 1, 1);
    for (size_t i = 0; i < CVD_COUNT(layer.first); i++)
        layer.first[i] = cvd_build_slice(b, layer.first[i], 1, direction, 1, 1);
    layer.cell.bidirectional = false;
    layer.cell.reverse = direction;
    return cvd_build_recurrence(b, &layer);
}

/* Directions with different activations become a layer each. */
static cvd_recurrent_result build_apart(cvd_builder *b, cvd_recurrent_layer layer,
                                        const cvd_function *backward_functions)
{
    cvd_recurrent_result both = build_direction(b, layer, 0);
    memcpy(layer.cell.functions, backward_functions, sizeof layer.cell.functions);
    const cvd_recurrent_result back = build_direction(b, layer, 1);
    both.y = cvd_build_concat(b, (cvd_array *[]){both.y, back.y}, 2, 2);
    for (int i = 0; i < cvd_cell_states(&layer.cell); i++)
        both.last[i] = cvd_build_concat(b, (cvd_array *[]){both.last[i], back.last[i]}, 2, 1);
    return both;
}

static cvd_array *lower_recurrent(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_array *x = node->inputs[X], *r = node->inputs[R];
    if (x->shape.rank != 3 || r->shape.rank != 3 || !cvd_array_count(x) || !cvd_array_count(r))
        return cvd_build_fail(
            b, "its X and R have shapes %s and %s, and need three axes that are not empty",
            cvd_shape_format(&x->shape).text, cvd_shape_format(&r->shape).text);
    const int64_t hidden = cvd_onnx_int(node, "hidden_size", r->shape.dims[2]);
    if (hidden != r->shape.dims[2])
        return cvd_build_fail(b, "its hidden_size of %" PRId64 " does not suit an R of shape %s",
                              hidden, cvd_shape_format(&r->shape).text);
    const int direction = cvd_onnx_choice(node, "direction");
    cvd_recurrent_layer layer = {
        .cell = {.gates = node->variant,
                 .hidden = (int)hidden,
                 .bidirectional = direction == BIDIRECTIONAL,
                 .reverse = direction == REVERSE,
                 .input_forget = cvd_onnx_int(node, "input_forget", 0),
                 .linear_before_reset = cvd_onnx_int(node, "linear_before_reset", 0),
                 .clip = cvd_onnx_float(node, "clip", 0)}};
    cvd_function functions[2][CVD_CELL_FUNCTIONS] = {0};
    const bool alike = read_activations(node, cvd_cell_directions(&layer.cell), functions);
    memcpy(layer.cell.functions, functions[0], sizeof functions[0]);
    read_inputs(node, &layer);
    if (b->failed)
        return NULL;
    const cvd_recurrent_result result =
        alike ? cvd_build_recurrence(b, &layer) : build_apart(b, layer, functions[1]);
    const bool batch_first = cvd_onnx_int(node, "layout", 0);
    for (int i = 0; i < cvd_cell_states(&layer.cell) && i + 1 < node->output_count; i++)
        node->outputs[i + 1] = cvd_build_move_axis(b, result.last[i], 0, !batch_first);
    return cvd_build_move_axis(b, result.y, 0, batch_first ? 0 : 2);
}

#define COMMON                                                                                     \
    "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "   \
    "hidden_size layout output_sequence"
#define WEIGHTS (CVD_INPUT(W) | CVD_INPUT(R) | CVD_INPUT(B) | CVD_INPUT(P))

const cvd_onnx_operator cvd_onnx_recurrent[] = {
    {"LSTM", lower_recurrent, 3, COMMON " input_forget", CVD_LSTM_GATES, WEIGHTS,
     CVD_EXTRA_OUTPUTS},
    {"GRU", lower_recurrent, 3, COMMON " linear_before_reset", CVD_GRU_GATES, WEIGHTS,
     CVD_EXTRA_OUTPUTS},
    {"RNN", lower_recurrent, 3, COMMON, CVD_RNN_GATES, WEIGHTS, CVD_EXTRA_OUTPUTS},
    {0},
};
