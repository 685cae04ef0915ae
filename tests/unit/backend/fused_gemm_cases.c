#include "backend/fused_gemm_cases.h"

#include "backend/cases.h"
#include "base/arith.h"

/* A convolution whose output is as large as its input, but for the stride. */
typedef struct {
    int k; /* 0 if there is none */
    int size[2], stride[2];
    bool residual, relu;
    cvd_function then;
    bool skewed; /* dilated across, with all of the padding above and most of it on the right */
} conv_case;

typedef struct {
    const char *why;
    int pixels[3];   /* N, H, W */
    int channels[4]; /* of the input, or of the inputs of a concat */
    conv_case head, middle, tail;
    struct {
        int c, stride[2];
    } projection; /* which makes the middle's residual */
    bool keeps;   /* the middle's output has other readers than the tail */
    bool wide;    /* pitches */
} product_case;

#define RELU .relu = true
#define SILU .then = {CVD_FN_SILU, 1, 0}
#define GELU .then = {.kind = CVD_FN_GELU}

/* clang-format off */
static const product_case rows[] = {
    {"projection", {2, 9, 11}, {64}, .middle = {256, RELU}, .projection = {.c = 64}},
    {"strided projection, long enough to split", {1, 7, 5}, {264}, .middle = {136, RELU},
     .projection = {520, {2, 2}}, .wide = true},
    {"projection with unlike strides, odd channels", {3, 6, 13}, {21}, .middle = {.k = 37},
     .projection = {70, {3, 2}}},
    {"3x3 and projection", {2, 14, 9}, {72}, .middle = {128, {3, 3}, RELU},
     .projection = {40, {2, 2}}},
    {"strided 3x2 and projection", {2, 12, 10}, {24}, .middle = {48, {3, 2}, .stride = {2, 2}},
     .projection = {.c = 130}},
    {"projection over many tiles", {23, 37, 41}, {40}, .middle = {72, RELU},
     .projection = {72, {2, 1}}},
    {"concat of halves of a block", {2, 17, 9}, {32, 32}, .middle = {64, SILU}},
    {"concat of four, long enough to split", {1, 6, 7}, {256, 72, 8, 200}, .middle = {100, SILU},
     .wide = true},
    {"concat of odd channels, with a residual", {3, 5, 31}, {3, 67, 21},
     .middle = {45, .residual = true, RELU}},
    {"concat over many tiles", {23, 37, 41}, {72, 16}, .middle = {.k = 24}},

    {"expand and reduce", {2, 9, 11}, {64}, .middle = {256, .residual = true, RELU},
     .tail = {64, RELU}, .keeps = true},
    {"expand and reduce over many tiles", {41, 37, 41}, {40}, .middle = {136,
     .residual = true, RELU},
     .tail = {72, RELU}, .keeps = true, .wide = true},
    {"wide expand and reduce", {3, 14, 13}, {256}, .middle = {1024, .residual = true, RELU},
     .tail = {256, RELU}, .keeps = true},
    {"projection, expand and reduce", {3, 10, 7}, {128}, .middle = {512, RELU}, .tail = {128, RELU},
     .projection = {192, {2, 2}}, .keeps = true},
    {"MLP", {2, 15, 11}, {96}, .middle = {384, GELU}, .tail = {96, .residual = true}},
    {"MLP of three bands over many tiles", {29, 31, 33}, {136}, .middle = {200, GELU},
     .tail = {184, .residual = true}, .wide = true},
    {"one chunk, one pixel", {1, 1, 1}, {5}, .middle = {8, SILU}, .tail = {8, SILU}},
    {"one chunk over many tiles", {41, 37, 41}, {32}, .middle = {.k = 16},
     .tail = {96, .then = {CVD_FN_CLIP, 0, 1}}, .keeps = true},
    {"a residual that only the tail reads", {2, 9, 11}, {144}, .middle = {72, .residual = true},
     .tail = {200, SILU}},
    {"bottleneck", {2, 19, 23}, {64}, {64, {3, 3}, RELU}, {256, .residual = true, RELU},
     {64, RELU}, .keeps = true},
    {"bottleneck over many tiles", {41, 37, 41}, {24}, {40, {3, 3}, RELU},
     {136, .residual = true, RELU}, {104, RELU}, .keeps = true, .wide = true},
    {"bottleneck with a projection, over many tiles", {41, 37, 41}, {64}, {64, {3, 3}, RELU},
     {128, RELU}, {64, RELU}, {.c = 72}, .keeps = true},
    {"wide bottleneck", {3, 13, 9}, {128}, {128, {3, 3}, RELU}, {512, .residual = true, RELU},
     {128, RELU}, .keeps = true},
    {"wide 5x2 head and a strided projection", {29, 31, 33}, {136}, {72, {5, 2}, SILU}, {72, RELU},
     {.k = 248}, {40, {2, 3}}, .keeps = true},
    {"a clip after a residual that only the tail reads, over many tiles", {41, 37, 41}, {136},
     .middle = {208, .residual = true, .then = {CVD_FN_CLIP, 0, 1}}, .tail = {112, .residual = true},
     .wide = true},

    /* In 8 bits, filters come in sixteens, and the middle's in pairs of chunks. */
    {"a ragged pair of chunks that only the tail reads, over many tiles", {41, 37, 41}, {136},
     .middle = {208, .residual = true, RELU}, .tail = {112, .residual = true, RELU},
     .wide = true},
    {"ragged bottleneck in sixteens, over many tiles", {41, 37, 41}, {40}, {48, {3, 3}, RELU},
     {240, .residual = true, RELU}, {80, RELU}, .keeps = true, .wide = true},
    {"wide 3x2 head and a long projection, over many tiles", {29, 31, 33}, {136},
     {112, {3, 2}, RELU}, {256, RELU}, {80, RELU}, {264, {2, 1}}, .keeps = true},
    {"wide head and widest tail, over many tiles", {29, 31, 33}, {72}, {96, {3, 3}, RELU},
     {368, .residual = true, RELU}, {208, RELU}, .keeps = true},
    {"bottleneck on maps of one column", {5, 70, 1}, {16}, {16, {3, 3}, RELU}, {128, RELU},
     .tail = {16, RELU}},
    {"skewed head and a projection, over many tiles", {41, 37, 41}, {64},
     {64, {3, 3}, RELU, .skewed = true}, {128, RELU}, {96, RELU}, {.c = 48}, .keeps = true},
    {"skewed wide head, a projection and the widest tail", {3, 11, 13}, {144},
     {128, {3, 3}, RELU, .skewed = true}, {256, RELU}, {256, RELU}, {144, {2, 2}}, .keeps = true},
    {"a pair that only its quantisation would clamp, over many tiles", {41, 37, 41}, {48},
     .middle = {128, .residual = true}, .tail = {.k = 48}, .keeps = true},
    {"widest pair over many tiles", {29, 31, 33}, {80}, .middle = {256, .residual = true, RELU},
     .tail = {240, RELU}, .keeps = true},
};
/* clang-format on */

const size_t product_case_count = CVD_COUNT(rows);

const char *product_case_why(size_t index)
{
    return rows[index].why;
}

bool product_case_is_chain(size_t index)
{
    return rows[index].tail.k > 0;
}

typedef struct {
    cvd_step step;
    bool wide;
} builder;

static int add_value(builder *b, cvd_value_role role, const int64_t dims[CVD_VIEW_RANK])
{
    const int index = b->step.value_count++;
    const cvd_dtype type = cvd_precision_storage(b->step.precision);
    const int64_t unit = 16 / (int64_t)cvd_dtype_bytes(type);
    const int64_t pitch = cvd_round_up(dims[CVD_C], unit) + (b->wide ? unit * (index + 1) : 0);
    b->step.values[index] = (cvd_value){
        role, cvd_view_make(type, dims[CVD_N], dims[CVD_C], dims[CVD_H], dims[CVD_W], pitch)};
    return index;
}

/* Gives its output, which is inner. */
static int add_node(builder *b, cvd_node node, const int64_t dims[CVD_VIEW_RANK])
{
    node.output = add_value(b, CVD_VALUE_INNER, dims);
    b->step.nodes[b->step.node_count++] = node;
    return node.output;
}

static int add_inputs(builder *b, const product_case *row)
{
    cvd_node concat = {.operation.op = CVD_OP_CONCAT};
    int64_t dims[] = {row->pixels[0], 0, row->pixels[1], row->pixels[2]}, channels = 0;
    for (size_t i = 0; i < CVD_COUNT(row->channels) && row->channels[i]; i++) {
        channels += dims[CVD_C] = row->channels[i];
        concat.inputs[concat.input_count++] = add_value(b, CVD_VALUE_INPUT, dims);
    }
    dims[CVD_C] = channels;
    return concat.input_count > 1 ? add_node(b, concat, dims) : concat.inputs[0];
}

static cvd_node conv_node(const builder *b, const conv_case *conv, int x,
                          int64_t dims[CVD_VIEW_RANK])
{
    cvd_node node = {
        .operation = {.op = CVD_OP_CONV,
                      .activation = conv->relu ? CVD_ACTIVATION_RELU : CVD_ACTIVATION_NONE,
                      .conv = {.filters = conv->k, .groups = 1}},
        .input_count = 1,
        .inputs = {x}};
    const int64_t *in = b->step.values[x].view.dims;
    cvd_window *window = &node.operation.conv.window;
    dims[CVD_N] = in[CVD_N];
    dims[CVD_C] = conv->k;
    for (int axis = 0; axis < 2; axis++) {
        const int size = window->size[axis] = (int)cvd_max(conv->size[axis], 1);
        window->stride[axis] = (int)cvd_max(conv->stride[axis], 1);
        window->dilation[axis] = 1 + (conv->skewed && axis == 1);
        const int padding = (size - 1) * window->dilation[axis];
        window->pad_before[axis] = !conv->skewed ? size / 2 : axis ? 1 : padding;
        window->pad_after[axis] = padding - window->pad_before[axis];
        dims[CVD_H + axis] = cvd_window_outputs(window, axis, in[CVD_H + axis]);
    }
    return node;
}

/* Its input has one row fewer than the stride allows, where that changes nothing. */
static int add_projection(builder *b, const product_case *row, const int64_t out[CVD_VIEW_RANK])
{
    const int *stride = row->projection.stride;
    const int64_t in[] = {out[CVD_N], row->projection.c,
                          out[CVD_H] * cvd_max(stride[0], 1) - (stride[0] > 1),
                          out[CVD_W] * cvd_max(stride[1], 1)};
    const conv_case conv = {.k = (int)out[CVD_C], .stride = {stride[0], stride[1]}};
    int64_t dims[CVD_VIEW_RANK];
    const cvd_node node = conv_node(b, &conv, add_value(b, CVD_VALUE_INPUT, in), dims);
    return add_node(b, node, dims);
}

static int add_conv(builder *b, const product_case *row, const conv_case *conv, int x)
{
    if (conv->k == 0)
        return x;
    int64_t dims[CVD_VIEW_RANK];
    cvd_node node = conv_node(b, conv, x, dims);
    if (conv == &row->middle && row->projection.c)
        node.inputs[node.input_count++] = add_projection(b, row, dims);
    else if (conv->residual)
        node.inputs[node.input_count++] = add_value(b, CVD_VALUE_INPUT, dims);
    const int y = add_node(b, node, dims);
    if (conv->then.kind == CVD_FN_COPY)
        return y;
    const step_case alone = {.in = {1, conv->k, (int)dims[CVD_H], (int)dims[CVD_W]},
                             .op = CVD_OP_IDENTITY,
                             .then = conv->then};
    const cvd_operation map = case_step(&alone, b->step.precision).nodes[1].operation;
    return add_node(b, (cvd_node){.operation = map, .input_count = 1, .inputs = {y}}, dims);
}

cvd_step product_case_step(size_t index, cvd_precision precision)
{
    const product_case *row = &rows[index];
    builder b = {.step.precision = precision, .wide = row->wide};
    const int middle =
        add_conv(&b, row, &row->middle, add_conv(&b, row, &row->head, add_inputs(&b, row)));
    if (row->keeps)
        b.step.values[middle].role = CVD_VALUE_OUTPUT;
    b.step.values[add_conv(&b, row, &row->tail, middle)].role = CVD_VALUE_OUTPUT;
    return b.step;
}
