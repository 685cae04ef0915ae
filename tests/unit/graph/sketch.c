#include "graph/sketch.h"

#include "base/arith.h"
#include "base/random.h"
#include "graph/infer.h"

#include <check.h>
#include <math.h>
#include <stdlib.h>

static const struct {
    const char *word;
    cvd_operation operation;
} words[] = {
    {"conv(",
     {.op = CVD_OP_CONV,
      .conv = {.filters = 2, .groups = 1, .window = {{3, 1}, {1, 1}, {1, 1}, {1}, {1}}}}},
    {"depthwise(",
     {.op = CVD_OP_CONV,
      .conv = {.filters = 2, .groups = 2, .window = {{3, 1}, {1, 1}, {1, 1}, {2}, {0}}}}},
    {"bn(", {.op = CVD_OP_SCALE}},
    {"relu(", {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU}},
    {"add(", {.op = CVD_OP_ADD}},
    {"pool(", {.op = CVD_OP_GLOBAL_AVG_POOL}},
    {"flatten(", {.op = CVD_OP_FLATTEN}},
    {"linear(", {.op = CVD_OP_LINEAR, .linear.features = 2}},
};

static void seed_weights(const cvd_graph *graph, const cvd_layer *layer)
{
    cvd_error err;
    cvd_inferred shapes;
    uint64_t state = (uint64_t)graph->layer_count;
    if (!layer->weights ||
        cvd_infer_layer(&layer->operation, &graph->tensors[layer->inputs[0]].shape, 1, NULL,
                        &shapes, &err))
        return;
    for (int64_t i = 0; i < cvd_shape_elements(&shapes.weights); i++)
        layer->weights[i] = cvd_random_float(&state);
    for (int64_t k = 0; k < shapes.weights.dims[0]; k++)
        layer->bias[k] = cvd_random_float(&state);
}

/* Adds the layer that text starts with; tensors is indexed by letter. */
static bool add_layer(cvd_graph *graph, const char *text, int *tensors)
{
    size_t kind = 0;
    while (strncmp(text + 2, words[kind].word, strlen(words[kind].word)) != 0)
        kind++;
    const char *from = strchr(text, '(') + 1, name[] = {text[0], '\0'};
    const int input_count = from[1] == ',' ? 2 : 1;
    const int inputs[] = {tensors[from[0] - 'a'], input_count == 2 ? tensors[from[2] - 'a'] : 0};
    cvd_error err;
    if (cvd_graph_add_layer(graph, name, &words[kind].operation, inputs, input_count, NULL,
                            &tensors[text[0] - 'a'], &err))
        return false;
    seed_weights(graph, &graph->layers[graph->layer_count - 1]);
    return true;
}

cvd_graph *sketch_build(const char *text)
{
    static const cvd_shape image = {4, {CVD_BATCH, 2, 3, 2}};
    cvd_error err;
    cvd_graph *graph = NULL;
    int tensors[26] = {0};
    bool sound = cvd_graph_create(&graph, true, &err) == CVD_OK &&
                 cvd_graph_add_input(graph, "x", &image, &tensors['x' - 'a'], &err) == CVD_OK;
    for (; sound && *text != '>'; text = strchr(text, ' ') + 1)
        sound = add_layer(graph, text, tensors);
    while (sound && *++text)
        sound = !cvd_graph_add_output(graph, (char[]){*text, '\0'}, tensors[*text - 'a'], &err);
    if (sound)
        return graph;
    cvd_graph_destroy(graph);
    return NULL;
}

static void check_readers(const cvd_graph *graph, int tensor)
{
    int readers = 0;
    for (int l = 0; l < graph->layer_count; l++)
        for (int i = 0; i < graph->layers[l].input_count; i++)
            readers += graph->layers[l].inputs[i] == tensor;
    for (int i = 0; i < graph->output_count; i++)
        readers += graph->outputs[i].tensor == tensor;
    ck_assert(readers > 0 && graph->tensors[tensor].readers == readers);
}

void sketch_describe(const cvd_graph *graph, cvd_text *out)
{
    ck_assert_int_eq(graph->tensor_count, graph->layer_count + 1);
    check_readers(graph, graph->inputs[0].tensor);
    cvd_text_append(out, "", 0);
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        ck_assert_int_eq(graph->tensors[layer->outputs[0]].producer, l);
        check_readers(graph, layer->outputs[0]);
        cvd_text_printf(out, "%s%s=%s%s", l > 0 ? " " : "", layer->name,
                        cvd_op_name(layer->operation.op),
                        layer->operation.activation == CVD_ACTIVATION_RELU ? "+relu" : "");
        for (int i = 0; i < layer->input_count; i++) {
            const int producer = graph->tensors[layer->inputs[i]].producer;
            ck_assert_int_lt(producer, l);
            cvd_text_printf(out, "%c%s", i > 0 ? ',' : '(',
                            producer == CVD_NO_LAYER ? "x" : graph->layers[producer].name);
        }
        cvd_text_printf(out, ")");
    }
}

static int extent_of(const cvd_shape *shape, int axis)
{
    return axis < shape->rank ? (int)shape->dims[axis] : 1;
}

/* Output (k, row, column), for stride and dilation 1 and no padding of the width. */
static double convolve(const cvd_layer *layer, const cvd_shape *input, const double *x, int k,
                       int row, int column)
{
    const cvd_operation *conv = &layer->operation;
    const int height = extent_of(input, 2), width = extent_of(input, 3);
    const int channels = extent_of(input, 1) / conv->conv.groups;
    const int first_channel = k / (conv->conv.filters / conv->conv.groups) * channels;
    int weight = k * channels * conv->conv.window.size[0] * conv->conv.window.size[1];
    double sum = layer->bias[k];
    for (int c = first_channel; c < first_channel + channels; c++)
        for (int r = 0; r < conv->conv.window.size[0]; r++)
            for (int s = 0; s < conv->conv.window.size[1]; s++, weight++) {
                const int y = row + r - conv->conv.window.pad_before[0];
                if (y >= 0 && y < height)
                    sum += layer->weights[weight] * x[(c * height + y) * width + column + s];
            }
    return sum;
}

/* One element of the output, before any second input and the activation. */
static double compute(const cvd_graph *graph, const cvd_layer *layer, const double *x, int index)
{
    const cvd_shape *input = &graph->tensors[layer->inputs[0]].shape;
    const cvd_shape *output = &graph->tensors[layer->outputs[0]].shape;
    const int width = extent_of(output, 3), pixels = extent_of(output, 2) * width;
    const int k = index / pixels, input_pixels = extent_of(input, 2) * extent_of(input, 3);
    const int features = extent_of(input, 1) * input_pixels;
    double sum = 0;
    switch (layer->operation.op) {
    case CVD_OP_CONV:
        return convolve(layer, input, x, k, index % pixels / width, index % width);
    case CVD_OP_SCALE:
        return x[index] * layer->weights[k] + layer->bias[k];
    case CVD_OP_LINEAR:
        for (int i = 0; i < features; i++)
            sum += layer->weights[k * features + i] * x[i];
        return sum + layer->bias[k];
    case CVD_OP_GLOBAL_AVG_POOL:
        for (int i = 0; i < input_pixels; i++)
            sum += x[k * input_pixels + i];
        return sum / input_pixels;
    default:
        return x[index];
    }
}

double *sketch_run(const cvd_graph *graph)
{
    double(*values)[SKETCH_ELEMENTS] = calloc((size_t)graph->tensor_count, sizeof *values);
    uint64_t state = 99;
    for (int i = 0; i < SKETCH_ELEMENTS; i++)
        values[graph->inputs[0].tensor][i] = cvd_random_float(&state);
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        for (int i = 0; i < cvd_shape_elements(&graph->tensors[layer->outputs[0]].shape); i++) {
            const double value = compute(graph, layer, values[layer->inputs[0]], i) +
                                 (layer->input_count == 2 ? values[layer->inputs[1]][i] : 0);
            values[layer->outputs[0]][i] =
                layer->operation.activation == CVD_ACTIVATION_RELU ? fmax(value, 0) : value;
        }
    }
    return values[0];
}
