/* Each row builds a small graph as a model file would, and its layers, alone or in chains, are the
 * steps to check. */
#include "backend/cases.h"

#include "backend/operators/attention_cases.h"
#include "backend/operators/indexing_cases.h"
#include "backend/operators/recurrent_cases.h"
#include "backend/operators/selection_cases.h"
#include "backend/operators/volume_cases.h"
#include "base/arith.h"
#include "graph/build/builder.h"
#include "runner.h"

#include <stdio.h>

enum { BATCH = 3 };

static cvd_array *add_input(cvd_builder *b, cvd_shape shape)
{
    char name[16];
    snprintf(name, sizeof name, "x%d", b->graph->input_count);
    return cvd_build_input(b, name, &shape, false);
}

static cvd_array *image(cvd_builder *b, int64_t channels, int64_t height, int64_t width)
{
    return add_input(b,
                     (cvd_shape){4, {b->graph->batched ? CVD_BATCH : 2, channels, height, width}});
}

static cvd_array *constant(cvd_builder *b, cvd_shape shape)
{
    return cvd_build_reshape(b,
                             cvd_build_range(b, 1, 1, cvd_shape_elements(&shape), CVD_TYPE_FLOAT),
                             &shape, CVD_NO_BATCH);
}

static void every_function(cvd_builder *b, int64_t channels)
{
    cvd_array *x = image(b, channels, 3, 5), *y = image(b, channels, 3, 5);
    for (cvd_function_kind kind = 0; kind < CVD_FN_COUNT; kind++) {
        if (cvd_function_is_binary(kind))
            cvd_build_binary(b, kind, x, y);
        else if (!cvd_function_quantises(kind))
            cvd_build_unary(b, (cvd_function){kind, kind == CVD_FN_CLIP ? -0.25F : 1.5F, 0.5F}, x);
    }
}

static void functions_in_packs(cvd_builder *b)
{
    every_function(b, 16);
}

static void functions_one_by_one(cvd_builder *b)
{
    every_function(b, 7);
}

/* Some inputs saturate under each of these but the last, which makes them subnormal. */
static void quantisings(cvd_builder *b)
{
    static const cvd_function functions[] = {
        {CVD_FN_QUANTISE_INT8, 0.005F, 0},  {CVD_FN_QUANTISE_INT8, 0.25F, -126},
        {CVD_FN_QUANTISE_UINT8, 0.003F, 0}, {CVD_FN_QUANTISE_UINT8, 0.3F, 254},
        {CVD_FN_QUANTISE_FP8, 0.0015F, 0},  {CVD_FN_QUANTISE_FP8, 100, 0}};
    cvd_array *packs = image(b, 16, 9, 7), *odd = image(b, 7, 3, 5);
    for (size_t i = 0; i < CVD_COUNT(functions); i++) {
        cvd_build_unary(b, functions[i], packs);
        cvd_build_unary(b, functions[i], odd);
    }
}

static void broadcasts(cvd_builder *b)
{
    cvd_array *x = image(b, 24, 5, 8);
    cvd_build_binary(b, CVD_FN_MUL, x, image(b, 24, 1, 1));
    cvd_build_binary(b, CVD_FN_SUB, image(b, 1, 5, 8), x);
    cvd_build_binary(b, CVD_FN_ADD, image(b, 3, 5, 1), image(b, 3, 1, 8));
    cvd_build_binary(b, CVD_FN_PRELU, x, constant(b, (cvd_shape){3, {24, 1, 1}}));
    cvd_build_binary(b, CVD_FN_DIV, constant(b, (cvd_shape){2, {5, 8}}), x);
    cvd_build_binary(b, CVD_FN_POW, x, cvd_build_scalar(b, 2));
    cvd_build_binary(b, CVD_FN_MUL, x, x);
}

static void copy_out(cvd_builder *b, cvd_array *view)
{
    char name[16];
    snprintf(name, sizeof name, "y%d", b->graph->output_count);
    cvd_build_output(b, name, view);
}

static void copies(cvd_builder *b)
{
    cvd_array *x = image(b, 32, 6, 8);
    copy_out(b, cvd_build_slice(b, x, 1, 16, 16, 1));
    copy_out(b, cvd_build_slice(b, x, 1, 3, 16, 1));
    copy_out(b, cvd_build_slice(b, cvd_build_slice(b, x, 3, 7, 4, -2), 1, 31, 32, -1));
    copy_out(b, cvd_build_move_axis(b, x, 1, 3));
    copy_out(b, cvd_build_expand(b, image(b, 8, 1, 3), &(cvd_shape){2, {4, 3}}, CVD_NO_BATCH));
    const int64_t rows = x->shape.dims[0];
    cvd_array *groups = cvd_build_reshape(b, x, &(cvd_shape){5, {rows, 4, 8, 6, 8}}, x->batch);
    cvd_build_reshape(b, cvd_build_move_axis(b, groups, 1, 2), &x->shape, x->batch);
    cvd_build_softmax(b, constant(b, (cvd_shape){2, {3, 8}}), 1);
}

static void reductions(cvd_builder *b)
{
    cvd_array *x = image(b, 10, 7, 9), *large = image(b, 8, 41, 37);
    for (cvd_fold fold = 0; fold < CVD_FOLD_COUNT; fold++) {
        cvd_build_reduce(b, fold, x, 1U << 1);
        cvd_build_reduce(b, fold, large,
                         fold == CVD_FOLD_ARGMAX ? 1U << 2 : 1U << 1 | 1U << 2 | 1U << 3);
    }
    cvd_build_reduce(b, CVD_FOLD_SUM, x, 1U << 1 | 1U << 3);
    cvd_build_reduce(b, CVD_FOLD_MAX, x, b->graph->batched ? 0 : 1U);
}

static void matrix_products(cvd_builder *b)
{
    cvd_array *x = image(b, 2, 9, 37);
    cvd_build_matmul(b, x, image(b, 2, 37, 1));
    cvd_build_matmul(b, x, cvd_build_move_axis(b, x, 3, 2));
    cvd_build_matmul(b, constant(b, (cvd_shape){2, {4, 9}}), x);
}

static void normalisations(cvd_builder *b)
{
    cvd_array *x = image(b, 40, 9, 11);
    cvd_build_normalise(b, x, 1U << 1, 1e-6F);
    cvd_build_normalise(b, x, 1U << 2 | 1U << 3, 1e-5F);
    cvd_build_normalise(b, x, 1U << 1 | 1U << 2 | 1U << 3, 1e-5F);
    cvd_build_normalise(b, image(b, 2, 15, 16), 1U << 1, 1e-12F);
    cvd_build_normalise(b, image(b, 5, 1, 1), 1U << 2, 0);
}

/* A trial makes up the table, so only its size matters here. */
static void resample(cvd_builder *b, cvd_array *x, int axis, int64_t size, int64_t taps,
                     cvd_fold fold)
{
    cvd_table *table = cvd_builder_table(b, size, taps);
    table->fold = fold;
    cvd_build_resample(b, x, axis, table);
}

static void resamplings(cvd_builder *b)
{
    cvd_array *x = image(b, 16, 7, 8);
    resample(b, x, 1, 24, 5, CVD_FOLD_SUM);
    resample(b, image(b, 37, 3, 5), 1, 19, 1, CVD_FOLD_SUM);
    resample(b, x, 1, 24, 1, CVD_FOLD_SUM);
    resample(b, x, 2, 15, 2, CVD_FOLD_SUM);
    resample(b, x, 3, 3, 3, CVD_FOLD_MAX);
    resample(b, x, 3, 1, 4, CVD_FOLD_SUM);
    resample(b, image(b, 3, 5, 4), 3, 9, 1, CVD_FOLD_SUM);
    resample(b, image(b, 8, 1, 4), 2, 3, 2, CVD_FOLD_SUM);
}

static void gathers(cvd_builder *b)
{
    cvd_array *x = image(b, 16, 7, 9);
    cvd_build_gather(b, x, cvd_build_cast(b, image(b, 5, 7, 9), CVD_TYPE_INT64), 1);
    cvd_build_gather(b, x, cvd_build_cast(b, image(b, 16, 1, 9), CVD_TYPE_INT64), 2);
    cvd_build_gather(b, x, cvd_build_cast(b, image(b, 3, 2, 20), CVD_TYPE_INT64), 3);
}

static void integer_functions(cvd_builder *b)
{
    cvd_array *x = cvd_build_cast(b, image(b, 5, 3, 4), CVD_TYPE_INT64);
    cvd_array *y = cvd_build_cast(b, image(b, 5, 1, 4), CVD_TYPE_INT64);
    for (cvd_function_kind kind = 0; kind < CVD_FN_COUNT; kind++) {
        if (cvd_function_is_binary(kind))
            cvd_build_binary(b, kind, x, y);
        else if (cvd_function_takes_integers(kind))
            cvd_build_unary(b, (cvd_function){kind, -2, 4}, x);
    }
    cvd_build_binary(b, CVD_FN_SUB, x, constant(b, (cvd_shape){1, {4}}));
    for (cvd_type type = CVD_TYPE_FLOAT; type < CVD_TYPE_COUNT; type++)
        cvd_build_cast(b, x, type);
    cvd_build_cast(b, image(b, 8, 2, 3), CVD_TYPE_INT8);
}

static void integer_tensors(cvd_builder *b)
{
    cvd_array *x = cvd_build_cast(b, image(b, 7, 5, 3), CVD_TYPE_INT64);
    for (cvd_fold fold = 0; fold < CVD_FOLD_COUNT; fold++)
        cvd_build_reduce(b, fold, x, fold == CVD_FOLD_ARGMAX ? 1U << 2 : 1U << 1 | 1U << 3);
    cvd_build_reduce(b, CVD_FOLD_ARGMAX, image(b, 6625, 1, 2), 1U << 1);
    cvd_build_matmul(b, x, cvd_build_move_axis(b, x, 3, 2));
    resample(b, x, 2, 9, 2, CVD_FOLD_SUM);
    resample(b, x, 1, 4, 3, CVD_FOLD_MAX);
    cvd_build_gather(b, x, x, 2);
    cvd_build_concat(b, (cvd_array *[]){x, x}, 2, 1);
    cvd_build_concat(b, (cvd_array *[]){x, x, x}, 3, 3);
}

static void concats(cvd_builder *b)
{
    cvd_array *x = image(b, 16, 4, 5), *odd = image(b, 3, 4, 5);
    cvd_build_concat(b, (cvd_array *[]){x, image(b, 8, 4, 5)}, 2, 1);
    cvd_build_concat(b, (cvd_array *[]){odd, x, odd, odd, image(b, 1, 4, 5), x, x, odd, x}, 9, 1);
    cvd_build_concat(b, (cvd_array *[]){x, image(b, 16, 3, 5), x}, 3, 2);
    cvd_build_concat(b, (cvd_array *[]){image(b, 3, 4, 2), odd}, 2, 3);
    if (!b->graph->batched)
        cvd_build_concat(b, (cvd_array *[]){x, x}, 2, 0);
}

static void square_pools(cvd_builder *b)
{
    static const struct {
        int64_t channels, height, width;
        cvd_sliding_window window;
    } pools[] = {{24, 11, 7, {5, 1, 1, 2, 2}}, {8, 2, 1, {5, 1, 1, 2, 2}},
                 {16, 9, 10, {5, 1, 1, 0, 4}}, {40, 7, 5, {3, 1, 1, 1, 1}},
                 {8, 13, 10, {3, 2, 1, 0, 1}}, {72, 9, 7, {2, 2, 1, 1, 0}}};
    for (size_t i = 0; i < 3 * CVD_COUNT(pools); i++) {
        const size_t row = i / 3;
        const cvd_pooling pooling = {i % 3 ? CVD_OP_AVG_POOL : CVD_OP_MAX_POOL, i % 3 == 2, false};
        cvd_build_pool(b, image(b, pools[row].channels, pools[row].height, pools[row].width),
                       pooling, (cvd_sliding_window[]){pools[row].window, pools[row].window});
    }
}

static cvd_array *average(cvd_builder *b, cvd_array *x)
{
    return cvd_build_reduce(b, CVD_FOLD_MEAN, x, 1U << 2 | 1U << 3);
}

static void layer_norms(cvd_builder *b)
{
    static const int64_t shapes[][3] = {{96, 7, 9},   {96, 57, 55}, {8, 5, 3},   {40, 9, 11},
                                        {136, 3, 5},  {384, 5, 7},  {768, 1, 1}, {1000, 2, 3},
                                        {1536, 1, 2}, {12, 3, 3},   {7, 3, 3}};
    for (size_t i = 0; i < CVD_COUNT(shapes); i++) {
        const cvd_shape per_channel = {3, {shapes[i][0], 1, 1}};
        cvd_array *x = image(b, shapes[i][0], shapes[i][1], shapes[i][2]);
        cvd_build_affine(b, cvd_build_normalise(b, x, 1U << 1, 1e-6F), constant(b, per_channel),
                         constant(b, per_channel));
    }
}

/* A copy for `then` stands for a ReLU in the convolution itself. */
static cvd_array *pointwise(cvd_builder *b, cvd_array *x, int64_t filters, cvd_function then)
{
    const cvd_sliding_window one = {1, 1, 1, 0, 0};
    cvd_array *weights = constant(b, (cvd_shape){4, {filters, x->shape.dims[1], 1, 1}});
    x = cvd_build_conv(b, x, weights, constant(b, (cvd_shape){1, {filters}}), 1,
                       (cvd_sliding_window[]){one, one});
    if (then.kind != CVD_FN_COPY)
        return cvd_build_unary(b, then, x);
    b->graph->layers[b->graph->layer_count - 1].operation.activation = CVD_ACTIVATION_RELU;
    return x;
}

static void squeezes_and_excites(cvd_builder *b)
{
    const cvd_function relu = {CVD_FN_COPY, 0, 0}, silu = {CVD_FN_SILU, 1, 0};
    const cvd_function sigmoid = {CVD_FN_SIGMOID, 0, 0};
    const cvd_function hard = {CVD_FN_HARD_SIGMOID, 1.0F / 6, 0.5F};
    const struct {
        int64_t channels, height, width, filters;
        cvd_function first, second;
    } shapes[] = {
        {40, 9, 11, 10, silu, sigmoid},   /* an odd number of packs, and ragged ranges */
        {32, 171, 173, 8, silu, sigmoid}, /* more than a cluster's shared memory keeps */
        {1152, 7, 7, 48, silu, sigmoid},  /* more channels than threads */
        {672, 5, 3, 28, silu, sigmoid},   /* slices that are short or empty */
        {72, 13, 5, 300, relu, hard},     /* more hidden values than threads */
        {8, 17, 1, 1, relu, relu},        /* one pack, one hidden value and no maps */
        {24, 1, 1, 5, silu, hard},        /* one pixel */
        {12, 6, 5, 3, relu, sigmoid},     /* whole packs only of fp32 */
        {7, 3, 4, 2, silu, sigmoid},
    };
    for (size_t i = 0; i < CVD_COUNT(shapes); i++) {
        cvd_array *x = image(b, shapes[i].channels, shapes[i].height, shapes[i].width);
        cvd_array *hidden = pointwise(b, average(b, x), shapes[i].filters, shapes[i].first);
        cvd_array *gates = pointwise(b, hidden, shapes[i].channels, shapes[i].second);
        cvd_build_binary(b, CVD_FN_MUL, i % 2 ? x : gates, i % 2 ? gates : x);
    }
}

static void global_pools(cvd_builder *b)
{
    average(b, image(b, 24, 61, 47));
    average(b, image(b, 5, 17, 16));
    average(b, image(b, 264, 7, 7));
}

static cvd_array *in_fp32(cvd_builder *b, cvd_array *x)
{
    b->graph->tensors[x->tensor].storage = CVD_STORED_FP32;
    return x;
}

static void kept_in_fp32(cvd_builder *b)
{
    cvd_array *x = image(b, 13, 9, 31), *wide = in_fp32(b, image(b, 13, 9, 31));
    in_fp32(b, cvd_build_reduce(b, CVD_FOLD_SUM, x, 1U << 2 | 1U << 3));
    in_fp32(b, cvd_build_reduce(b, CVD_FOLD_L2, x, 1U << 1));
    cvd_build_reduce(b, CVD_FOLD_MAX, wide, 1U << 3);
    in_fp32(b, cvd_build_binary(b, CVD_FN_MUL, x, x));
    cvd_build_binary(b, CVD_FN_DIV, x, wide);
    in_fp32(b, cvd_build_concat(b, (cvd_array *[]){wide, x}, 2, 1));
}

static void long_reductions(cvd_builder *b)
{
    cvd_array *map = image(b, 24, 97, 83), *odd = image(b, 21, 37, 45), *row = image(b, 1003, 1, 3);
    for (cvd_fold fold = 0; fold < CVD_FOLD_COUNT; fold++) {
        const unsigned pixels = fold == CVD_FOLD_ARGMAX ? 1U << 3 : 1U << 2 | 1U << 3;
        cvd_build_reduce(b, fold, map, pixels);
        cvd_build_reduce(b, fold, odd, pixels);
        cvd_build_reduce(b, fold, odd, 1U << 1);
        cvd_build_reduce(b, fold, row, 1U << 1);
    }
    cvd_build_reduce(b, CVD_FOLD_SUM, map, 1U << 2);
    cvd_build_reduce(b, CVD_FOLD_MAX, map, 1U << 1 | 1U << 2 | 1U << 3);
    cvd_build_reduce(b, CVD_FOLD_L2, cvd_build_slice(b, map, 1, 8, 13, 1), 1U << 1);
    cvd_build_reduce(b, CVD_FOLD_ARGMAX, cvd_build_slice(b, odd, 1, 20, 21, -1), 1U << 1);
    cvd_build_reduce(b, CVD_FOLD_SUM, cvd_build_retype(b, map, CVD_TYPE_INT8), 1U << 2 | 1U << 3);
    cvd_build_reduce(b, CVD_FOLD_MEAN, cvd_build_retype(b, odd, CVD_TYPE_INT8), 1U << 1);
    for (int64_t channels = 2; channels < 9000; channels = 3 * channels + 1)
        cvd_build_softmax(b, image(b, channels, 3, 7), 1);
}

static void group_norms(cvd_builder *b)
{
    static const struct {
        int64_t channels, groups, height, width;
        cvd_function then;
    } norms[] = {
        {32, 32, 47, 53, {CVD_FN_LEAKY_RELU, 0.1F, 0}}, {8, 8, 4, 4, {CVD_FN_COPY, 0, 0}},
        {200, 50, 9, 11, {CVD_FN_SILU, 1, 0}},          {3, 3, 41, 37, {CVD_FN_TANH, 0, 0}},
        {24, 1, 19, 23, {CVD_FN_GELU, 0, 0}},           {35, 5, 6, 5, {CVD_FN_COPY, 0, 0}}};
    for (size_t i = 0; i < CVD_COUNT(norms); i++) {
        const int64_t channels = norms[i].channels, groups = norms[i].groups;
        const cvd_shape split = {5,
                                 {1, groups, channels / groups, norms[i].height, norms[i].width}};
        cvd_array *x = image(b, channels, norms[i].height, norms[i].width);
        cvd_array *y =
            cvd_build_normalise(b, cvd_build_reshape(b, x, &split, x->batch), 7U << 2, 1e-5F);
        y = cvd_build_reshape(b, y, &x->shape, x->batch);
        const cvd_shape each = {3, {channels, 1, 1}};
        y = i % 4 == 3 ? y : cvd_build_affine(b, y, constant(b, each), constant(b, each));
        if (norms[i].then.kind != CVD_FN_COPY)
            cvd_build_unary(b, norms[i].then, y);
    }
}

static void resizes(cvd_builder *b)
{
    static const int64_t shapes[][4] = {{16, 2, 2, 2}, {21, 2, 2, 3}, {8, 1, 1, 2}, {40, 4, 3, 3}};
    for (size_t i = 0; i < 3 * CVD_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / 3];
        const int first = (int)shape[3];
        cvd_array *x = image(b, shape[0], 5, 7);
        x = cvd_build_resample(b, x, first, cvd_builder_table(b, 13, shape[1]));
        x = cvd_build_resample(b, x, 5 - first, cvd_builder_table(b, 10, shape[2]));
        if (i % 3 == 1)
            cvd_build_binary(b, CVD_FN_ADD, image(b, shape[0], x->shape.dims[2], x->shape.dims[3]),
                             x);
        if (i % 3 == 2)
            cvd_build_reduce(b, CVD_FOLD_ARGMAX, x, 1U << 1);
    }
}

static void elementwise_chains(cvd_builder *b)
{
    static const int64_t shapes[][3] = {{16, 19, 23}, {12, 3, 5}, {7, 5, 3}, {1, 9, 4}};
    const cvd_function gate = {CVD_FN_SIGMOID, 0, 0}, leaky = {CVD_FN_LEAKY_RELU, 0.2F, 0};
    for (size_t i = 0; i < CVD_COUNT(shapes); i++) {
        const int64_t c = shapes[i][0], h = shapes[i][1], w = shapes[i][2];
        const cvd_shape each = {3, {c, 1, 1}};
        cvd_array *x = image(b, c, h, w), *y = image(b, c, h, w), *wide = image(b, c + 9, h, w);
        cvd_array *scaled = cvd_build_affine(b, x, constant(b, each), constant(b, each));
        cvd_build_binary(b, CVD_FN_ADD, cvd_build_unary(b, leaky, scaled), y);
        cvd_array *kept = cvd_build_binary(b, CVD_FN_SUB, x, image(b, c, 1, 1));
        cvd_array *gates = cvd_build_binary(b, CVD_FN_MUL, y, image(b, 1, h, w));
        gates = cvd_build_unary(b, gate, gates);
        cvd_build_binary(b, CVD_FN_DIV, cvd_build_binary(b, CVD_FN_MUL, kept, gates), y);
        cvd_array *root = cvd_build_unary(b, (cvd_function){.kind = CVD_FN_SQRT},
                                          cvd_build_slice(b, wide, 1, 1 + 7 * (i % 2 == 0), c, 1));
        cvd_build_binary(b, CVD_FN_MAX, constant(b, (cvd_shape){1, {w}}), root);
    }
}

static const struct {
    const char *why;
    void (*build)(cvd_builder *b);
    bool fused; /* a step goes on to the first layer whose result nothing reads */
} rows[] = {
    {"every function, on whole packs", functions_in_packs, false},
    {"every function, on odd channels", functions_one_by_one, false},
    {"quantising to each type, with zero points and saturation", quantisings, false},
    {"broadcast inputs and weights", broadcasts, false},
    {"slices, transposes and a copy of constants", copies, false},
    {"every fold, over few terms and many", reductions, false},
    {"matrix products", matrix_products, false},
    {"matmuls in every layout", awkward_matmuls, false},
    {"attention of each head size and layout", attention_of_each_size, false},
    {"attention with biases and masks", attention_with_addends, false},
    {"normalisation, down to groups of one and two", normalisations, false},
    {"resampling each axis", resamplings, false},
    {"gathering along each axis, from more and from fewer", gathers, false},
    {"gathering from constant tables, and by constant indices", gathers_from_tables, false},
    {"scattering floats, with few duplicates and many", scatters_of_floats, false},
    {"scattering integers", scatters_of_integers, false},
    {"cumulative sums along each axis", cumulative_sums, false},
    {"sampling maps and volumes in every way, with ragged runs", grid_samples, false},
    {"sampling into a convolution's columns", deformable_convs, false},
    {"aligning boxes in every way", roi_aligns, false},
    {"the best few, ties, and sorts past shared memory", top_k_cases, false},
    {"non-zero elements, within their capacity and past it", nonzero_cases, false},
    {"suppression in several rounds, classes and forms", nms_cases, false},
    {"every function of integers, and casts", integer_functions, false},
    {"folding, resampling and joining integers", integer_tensors, false},
    {"convolutions through volumes", volume_convs, false},
    {"pools through volumes", volume_pools, false},
    {"convolutions through volumes and their activations, fused", activated_volume_convs, true},
    {"transposed convolutions and their copies, fused", transposed_convs, true},
    {"concat along each axis", concats, false},
    {"square pools with ragged strips and lopsided padding", square_pools, false},
    {"global pools that a block shares", global_pools, false},
    {"normalisation over channels and a scale, fused", layer_norms, true},
    {"long reductions and softmaxes along each axis", long_reductions, false},
    {"instance and group norms with a scale and an activation, fused", group_norms, true},
    {"both axes resampled, with an addition or an arg max, fused", resizes, true},
    {"chains of elementwise layers, fused", elementwise_chains, true},
    {"squeeze-and-excite, fused", squeezes_and_excites, true},
    {"half-precision tensors beside ones that are kept in fp32", kept_in_fp32, false},
    {"LSTM, GRU and RNN as PyTorch has them", usual_recurrences, false},
    {"recurrences with peepholes, two products a step and other activations", unusual_recurrences,
     false},
};

/* Each row comes twice: with an open batch, and then with a ReLU after every step and either fixed
 * shapes or, if it is fused, wide pitches. */
const size_t nest_case_count = 2 * CVD_COUNT(rows);

const char *nest_case_why(size_t index)
{
    return rows[index / 2].why;
}

/* By 16 bytes or more, and unlike for each tensor. */
static void widen_pitches(cvd_step *step)
{
    for (int v = 0; v < step->value_count; v++) {
        cvd_view *view = &step->values[v].view;
        const int64_t *dims = view->dims;
        *view = cvd_view_make(view->type, dims[CVD_N], dims[CVD_C], dims[CVD_H], dims[CVD_W],
                              view->strides[CVD_W] + 8 * (v + 1L));
    }
}

int nest_case_steps(size_t index, cvd_precision precision, cvd_step out[MAX_NEST_STEPS])
{
    const bool plain = index % 2 == 0, fused = rows[index / 2].fused;
    cvd_builder b = {.name = "layer", .constant_budget = 1 << 20};
    ck_assert_int_eq(cvd_graph_create(&b.graph, plain || fused, &b.error), CVD_OK);
    rows[index / 2].build(&b);
    ck_assert_msg(!b.failed, "%s", b.error.text);
    int count = 0, layers[CVD_MAX_NODES], length = 0;
    for (int layer = 0; layer < b.graph->layer_count; layer++) {
        ck_assert(count < MAX_NEST_STEPS && length < CVD_MAX_NODES);
        layers[length++] = layer;
        if (fused && b.graph->tensors[b.graph->layers[layer].outputs[0]].readers > 0)
            continue;
        int tensors[CVD_MAX_VALUES];
        cvd_step *step = &out[count++];
        *step = cvd_step_from_layers(b.graph, layers, length, BATCH, precision, tensors);
        for (int i = 0; i < length; i++)
            step->nodes[i].weights = step->nodes[i].bias = NULL;
        step->nodes[length - 1].operation.activation =
            plain ? CVD_ACTIVATION_NONE : CVD_ACTIVATION_RELU;
        if (fused && !plain)
            widen_pitches(step);
        length = 0;
    }
    ck_assert_int_gt(count, 0);
    cvd_builder_free(&b);
    cvd_graph_destroy(b.graph);
    return count;
}
