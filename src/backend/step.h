/* step.h: a subgraph that one algorithm can run, at one batch size and precision. A step can be
 * copied, and sent to the process that times it. It holds no names and no tensors' addresses. Its
 * nodes do point to the graph's weights, and those pointers mean nothing in another process. */
#pragma once

#include "base/text.h"
#include "graph/graph.h"

/* A network in int8 or fp8 has its other steps in fp16. */
typedef enum {
    CVD_FP32,
    CVD_TF32,
    CVD_FP16,
    CVD_BFLOAT16,
    CVD_FLOAT_PRECISIONS, /* how many those are */
    CVD_INT8 = CVD_FLOAT_PRECISIONS,
    CVD_FP8,
    CVD_PRECISION_COUNT
} cvd_precision;

const char *cvd_precision_name(cvd_precision precision); /* "fp32", "tf32", "fp16", "bf16", ... */

static inline bool cvd_precision_is_quantised(cvd_precision precision)
{
    return precision == CVD_INT8 || precision == CVD_FP8;
}

static inline cvd_quant_type cvd_precision_quant_type(cvd_precision precision)
{
    return precision == CVD_FP8 ? CVD_QUANT_FP8 : CVD_QUANT_INT8;
}

/* The type of the tensors that are stored as plain floats. */
static inline cvd_dtype cvd_precision_storage(cvd_precision precision)
{
    return precision == CVD_FP32 || precision == CVD_TF32 ? CVD_F32
           : precision == CVD_BFLOAT16                    ? CVD_BF16
                                                          : CVD_F16;
}

/* A buffer or a workspace starts at a multiple of CVD_ALIGNMENT bytes. A tensor may be a range of a
 * buffer's channels, so a kernel can only rely on CVD_PITCH_BYTES. */
enum { CVD_ALIGNMENT = 256, CVD_PITCH_BYTES = 16 };

/* How a step sees a tensor. [N, C] is seen as [N, C, 1, 1].
 * Channels are last: strides[CVD_C] is 1 and pixels follow each other strides[CVD_W] elements apart
 * (the pitch), with no gap between rows or images. Elements between the channel count and the pitch
 * are not the step's: they may hold NaN or another tensor, and must not be written. */
typedef struct {
    cvd_dtype type;
    float scale; /* a number is its element times this; 1 unless the type is quantised */
    int64_t dims[CVD_VIEW_RANK], strides[CVD_VIEW_RANK]; /* strides count elements */
    int64_t start_bytes; /* in its buffer. A binding's pointers already include this. */
} cvd_view;

/* The largest power of two that divides a view's start, or 0 if it starts on a cache line. Steps
 * that differ in this differ in speed, so it is part of their key. */
static inline int64_t cvd_view_skew_bytes(const cvd_view *view)
{
    return (view->start_bytes & -view->start_bytes) % 128;
}

cvd_view cvd_view_make(cvd_dtype type, int64_t n, int64_t c, int64_t h, int64_t w, int64_t pitch);
size_t cvd_view_bytes(const cvd_view *view);     /* whole pixels, the last one's pitch included */
int64_t cvd_view_pixels(const cvd_view *view);   /* N * H * W */
int64_t cvd_view_elements(const cvd_view *view); /* that times C */

/* The layout of a graph's tensor: the pitch is its buffer's channels padded to 16 bytes, but for
 * graph inputs of up to four channels, which stay dense. batch replaces CVD_BATCH. */
cvd_view cvd_tensor_view(const cvd_graph *graph, int tensor, int batch, cvd_precision precision);

typedef enum {
    CVD_VALUE_INPUT,
    CVD_VALUE_OUTPUT,
    CVD_VALUE_INNER /* passed between nodes; it has no memory */
} cvd_value_role;

typedef struct {
    cvd_value_role role;
    cvd_view view;
} cvd_value;

/* One layer inside a step. */
typedef struct {
    cvd_operation operation;
    int input_count, inputs[CVD_MAX_LAYER_INPUTS]; /* indices into the step's values */
    union {
        int outputs[CVD_MAX_LAYER_OUTPUTS];
        int output; /* the first, which for most operators is the only one */
    };
    const float *weights, *bias; /* borrowed from the graph */
    /* Only a quantised convolution has these. A weight is a quantised value times its filter's. */
    const float *weight_scales;
    /* The convolution that makes its residual has the same scales, so one accumulator serves
     * both. */
    bool tied;
} cvd_node;

/* Enough values for that many nodes of two inputs each, or for a lone concat. */
enum { CVD_MAX_NODES = 6, CVD_MAX_VALUES = CVD_MAX_NODES * 3 };

typedef struct {
    cvd_precision precision;
    int node_count, value_count;
    cvd_node nodes[CVD_MAX_NODES]; /* in running order */
    cvd_value values[CVD_MAX_VALUES];
} cvd_step;

/* The step made of these layers, given in graph order. A tensor that only they read is inner.
 * A step has an 8-bit precision only if a value is quantised, and is in fp32 if all its
 * values are kept in that type. tensors[v] receives the graph's
 * tensor behind each value; a tensor read twice is one value. A lone concat leaves out the
 * inputs that are already in place, and its output is then only a part of its tensor. */
cvd_step cvd_step_from_layers(const cvd_graph *graph, const int *layers, int layer_count, int batch,
                              cvd_precision precision, int tensors[CVD_MAX_VALUES]);

const cvd_view *cvd_node_input(const cvd_step *step, const cvd_node *node, int index);
const cvd_view *cvd_node_output(const cvd_step *step, const cvd_node *node);
int cvd_node_output_count(const cvd_node *node);
size_t cvd_node_weight_count(const cvd_step *step, const cvd_node *node);
size_t cvd_node_bias_count(const cvd_step *step, const cvd_node *node);

/* The node as its operator's definition sees it, without a way to read its inputs. */
cvd_operands cvd_node_operands(const cvd_step *step, const cvd_node *node);

/* How many inputs go into one element of the node's output. */
double cvd_node_terms(const cvd_step *step, const cvd_node *node);

static inline bool cvd_node_is_quantised_conv(const cvd_step *step, const cvd_node *node)
{
    return node->operation.op == CVD_OP_CONV &&
           cvd_dtype_is_quantised(cvd_node_input(step, node, 0)->type);
}

/* Whether a value is neither quantised nor of the precision's float type. */
bool cvd_step_is_mixed(const cvd_step *step);

/* Whether the node computes in 64-bit integers, and so truncates any floats that it reads. That is
 * so if its operator can and a tensor of it holds integers, unless that is only an arg max's index.
 */
bool cvd_node_is_integer(const cvd_step *step, const cvd_node *node);

/* The node that gives a value; NULL for an input. */
const cvd_node *cvd_step_producer(const cvd_step *step, int value);

/* An input that the step only adds to an output of the same layout, so that the two could share
 * memory. False if there is none. */
bool cvd_step_residual(const cvd_step *step, int *residual, int *output);

/* How many times the step's nodes read the value. */
int cvd_step_reads(const cvd_step *step, int value);

/* The roofline's terms: twice the multiply-adds, and the bytes of inputs, weights and outputs. An
 * input that is sliced counts as its slice. */
double cvd_step_flops(const cvd_step *step);
double cvd_step_bytes(const cvd_step *step);

/* Appends the problem's cache key: readable text holding every field but the values of
 * weights and scales. */
void cvd_step_key(const cvd_step *step, cvd_text *out);

/* Appends a short form for people, without the batch: "conv 3x3/2 128x56x56>128x28x28 relu". */
void cvd_step_summary(const cvd_step *step, cvd_text *out);

/* A convolution node's numbers under their usual letters. */
typedef struct {
    int n, c, h, w; /* input */
    int k, p, q;    /* output channels, height and width */
    int r, s;       /* filter height and width */
    int stride_h, stride_w, dilation_h, dilation_w;
    int pad_top, pad_left, pad_bottom, pad_right;
    int groups;
    int x_pitch, y_pitch, residual_pitch; /* elements; residual_pitch is 0 without a residual */
    cvd_activation activation;
    /* These are 0 without a depth. With one, n counts the output's planes through all volumes, and
     * h and p are the heights of one plane. */
    int d, o, t; /* the depths of an input volume, of an output volume and of the filter */
    int stride_d, dilation_d, pad_front, pad_back;
} cvd_conv;

static inline int cvd_conv_depth_taps(const cvd_conv *conv)
{
    return conv->t ? conv->t : 1;
}

static inline int64_t cvd_conv_taps(const cvd_conv *conv)
{
    return (int64_t)cvd_conv_depth_taps(conv) * conv->r * conv->s;
}

/* Also describes a pool, with k = c and groups = 0. */
cvd_conv cvd_node_conv(const cvd_step *step, const cvd_node *node);
