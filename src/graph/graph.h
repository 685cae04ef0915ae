/* graph.h: layers, weights and tensors. It knows no file format and no device.
 * One thread builds and optimises a graph; after that it is read-only and may be shared. */
#pragma once

#include "base/error.h"
#include "graph/operator.h"
#include "graph/port.h"
#include "graph/quantisation/quantisation.h"
#include "graph/shape.h"
#include "graph/type.h"

enum { CVD_NO_LAYER = -1 };
enum { CVD_MAX_LAYERS = 1 << 18, CVD_MAX_PORTS = 256 /* inputs, and outputs */ };
/* A longer first axis is more likely to be an image's height or a list than a batch. */
enum { CVD_MAX_FILE_BATCH = 256 };

typedef struct {
    cvd_shape shape;
    int producer; /* index of the layer that writes it; CVD_NO_LAYER for a graph input */
    int readers;  /* the layer inputs and graph outputs that name it */
    cvd_storage storage;
    const char *fp32_reason;       /* a constant sentence, if it is CVD_STORED_FP32 */
    cvd_quantisation quantisation; /* set only by cvd_graph_quantise */
} cvd_tensor;

typedef struct {
    char *name; /* unique in the graph; a fused layer keeps its convolution's name */
    cvd_operation operation;
    int input_count, inputs[CVD_MAX_LAYER_INPUTS]; /* tensor indices */
    int output_count, outputs[CVD_MAX_LAYER_OUTPUTS];
    bool normalised; /* a batch norm was folded in, which only hints at what its outputs mean */
    bool borrows_weights;  /* see `origin` */
    float *weights, *bias; /* as its operator says; NULL where it has none */
    /* For filters that come from an ONNX file, a hash of their place there and of what the passes
     * did to them; otherwise 0. A graph for another size may then leave `weights` NULL while it is
     * optimised, and borrow those of the first shape's layer with the same origin. */
    uint64_t origin;
    /* In a quantised graph, a convolution has either a scale per filter or a reason to stay in
     * fp16. With scales, each weight is a quantised value times its filter's scale. */
    float *weight_scales;
    char *fp16_reason;
} cvd_layer;

/* A pass that changes a layer's weights calls this with a hash of the change. */
void cvd_layer_note_change(cvd_layer *layer, uint64_t change);

/* Frees what the layer owns and zeroes it. */
void cvd_layer_release(cvd_layer *layer);

typedef struct {
    cvd_tensor *tensors;
    cvd_layer *layers; /* each comes after the layers that it reads */
    cvd_port *inputs, *outputs;
    int tensor_count, layer_count, input_count, output_count;
    int hidden_output_count; /* the last outputs, which callers never see */
    /* Every tensor's dims[0] is CVD_BATCH and rows are independent. Otherwise all shapes are fixed,
     * and one whole set of inputs is called a row. */
    bool batched;
    bool batch_was_open; /* the file left it open, but the graph mixes rows, so it is fixed at 1 */
    /* The batch size, if the file of a batched graph fixes one, and otherwise 0. Callers see it as
     * the first axis, and may send up to that many rows. */
    int file_batch;
    bool skips_next_filters; /* the next convolution that is added gets no memory for them */
    struct cvd_placement *placement; /* NULL if each tensor has a buffer of its own */
} cvd_graph;

static inline int cvd_served_output_count(const cvd_graph *graph)
{
    return graph->output_count - graph->hidden_output_count;
}

/* The layer that produces a tensor, if the tensor has exactly one reader; else CVD_NO_LAYER. */
static inline int cvd_private_producer(const cvd_graph *graph, int tensor)
{
    return graph->tensors[tensor].readers == 1 ? graph->tensors[tensor].producer : CVD_NO_LAYER;
}

static inline cvd_status cvd_graph_out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of memory for the graph");
}

/* An empty graph, which the caller owns. */
cvd_status cvd_graph_create(cvd_graph **out, bool batched, cvd_error *err);
void cvd_graph_destroy(cvd_graph *graph); /* accepts NULL */
cvd_status cvd_graph_copy(cvd_graph **out, const cvd_graph *graph, cvd_error *err);

/* How many floats the layer's two arrays hold. */
size_t cvd_layer_weight_count(const cvd_graph *graph, const cvd_layer *layer);
size_t cvd_layer_bias_count(const cvd_graph *graph, const cvd_layer *layer);

/* Adds an input of rank 2 or 4, whose pixels are scaled by 1/255 until its port says otherwise. */
cvd_status cvd_graph_add_input(cvd_graph *graph, const char *name, const cvd_shape *shape,
                               int *tensor, cvd_error *err);

/* Checks the operation against its inputs, infers the outputs' shapes and appends the layer, with
 * zeroed weights and bias of the right size for the caller to fill. `given` is as in infer.h.
 * *tensor receives the first output, and any others follow it. The caller keeps names unique, and
 * puts the name before an error. */
cvd_status cvd_graph_add_layer(cvd_graph *graph, const char *name, const cvd_operation *operation,
                               const int *inputs, int input_count, const cvd_shape *given,
                               int *tensor, cvd_error *err);

cvd_status cvd_graph_add_output(cvd_graph *graph, const char *name, int tensor, cvd_error *err);
/* Once all outputs are described, this verifies the counts and checks among them, and hides those.
 * They must come last. */
cvd_status cvd_graph_link_outputs(cvd_graph *graph, cvd_error *err);
/* The index of the output that holds a counted output's size, or -1 if there is none. */
int cvd_graph_find_count(const cvd_graph *graph, const cvd_port *output);

/* Runs the passes. Afterwards no layer is unused or CVD_OP_LINEAR, and batch norms, residual sums
 * and activations are part of the layer before them wherever nothing else reads that layer.
 * A tensor of shape [N, C] and one of [N, C, 1, 1] may stand for each other as a layer's input.
 * Layer and tensor indices change. After a failure the graph can only be destroyed. */
cvd_status cvd_graph_optimise(cvd_graph *graph, cvd_error *err);
