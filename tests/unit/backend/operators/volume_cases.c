#include "backend/operators/volume_cases.h"

#include "base/arith.h"

#include <stdio.h>

/* A 0 stands for 1, except in padding. Without a depth, the row is of an image. */
typedef struct {
    int64_t channels, dims[3], filters;
    int64_t size[3], stride[3], dilation[3], before[3], after[3];
    int64_t groups, stacked; /* volumes in a row of the batch */
    bool residual;
} row;

#define SAME_3X3X3 .size = {3, 3, 3}, .before = {1, 1, 1}, .after = {1, 1, 1}

static int64_t or_one(int64_t value)
{
    return value ? value : 1;
}

static cvd_array *add_image(cvd_builder *b, int64_t channels, int64_t lines, int64_t width)
{
    char name[16];
    snprintf(name, sizeof name, "x%d", b->graph->input_count);
    const cvd_shape shape = {4, {b->graph->batched ? CVD_BATCH : 1, channels, lines, width}};
    return cvd_build_input(b, name, &shape, false);
}

static cvd_array *add_input(cvd_builder *b, const row *r)
{
    const int64_t *dims = r->dims, stacked = or_one(r->stacked);
    cvd_array *x = add_image(b, r->channels, stacked * or_one(dims[0]) * dims[1], dims[2]);
    if (!x || !dims[0])
        return x;
    const cvd_shape split = {6, {1, r->channels, stacked, dims[0], dims[1], dims[2]}};
    const cvd_shape shape = {5, {stacked, r->channels, dims[0], dims[1], dims[2]}};
    cvd_array *volumes = cvd_build_move_axis(b, cvd_build_reshape(b, x, &split, x->batch), 2, 1);
    return cvd_build_reshape(b, volumes, &shape, x->batch);
}

static int set_windows(const row *r, cvd_sliding_window windows[3])
{
    int count = 0;
    for (int i = !r->dims[0]; i < 3; i++)
        windows[count++] = (cvd_sliding_window){or_one(r->size[i]), or_one(r->stride[i]),
                                                or_one(r->dilation[i]), r->before[i], r->after[i]};
    return count;
}

static cvd_array *ones(cvd_builder *b, cvd_shape shape)
{
    return cvd_build_expand(b, cvd_build_scalar(b, 1), &shape, CVD_NO_BATCH);
}

static cvd_array *add_conv(cvd_builder *b, const row *r, bool transposed)
{
    cvd_sliding_window windows[3];
    cvd_shape shape = {.rank = 2 + set_windows(r, windows)};
    shape.dims[transposed] = r->filters;
    shape.dims[!transposed] = r->channels / or_one(r->groups);
    for (int axis = 2; axis < shape.rank; axis++)
        shape.dims[axis] = windows[axis - 2].size;
    cvd_array *y = (transposed ? cvd_build_transposed_conv : cvd_build_conv)(
        b, add_input(b, r), ones(b, shape), ones(b, (cvd_shape){1, {r->filters}}),
        or_one(r->groups), windows);
    if (!y || !r->residual)
        return y;
    const cvd_shape sum = b->graph->tensors[y->tensor].shape;
    const int residual = add_image(b, sum.dims[1], sum.dims[2], sum.dims[3])->tensor;
    cvd_layer *layer = &b->graph->layers[b->graph->layer_count - 1];
    layer->inputs[layer->input_count++] = residual;
    b->graph->tensors[residual].readers++;
    return y;
}

void volume_convs(cvd_builder *b)
{
    static const row rows[] = {
        /* Volumes of whole tiles, for the halo: half a step of channels, and a ragged second. */
        {32, {4, 8, 8}, 32, SAME_3X3X3, .residual = true},
        {72, {2, 8, 12}, 72, SAME_3X3X3},
        {16, {16, 32, 40}, 8, SAME_3X3X3}, /* several tiles for each block */
        {8,
         {8, 4, 4},
         24,
         {2, 3, 2},
         .dilation = {3, 1, 2},
         .before = {1, 2, 0},
         .after = {2, 0, 2}},
        /* Tiles that span planes and volumes, and no two axes alike. */
        {24, {3, 5, 7}, 19, SAME_3X3X3, .residual = true},
        {40, {7, 9, 6}, 136, {3, 2, 4}, {2, 3, 1}, {1, 2, 1}, {2, 0, 1}, .after = {0, 1, 3}},
        {19, {5, 6, 5}, 10, {2, 3, 3}, {2, 1, 1}, {2, 1, 1}, {3, 0, 1}, .after = {1, 1, 2}},
        {16, {5, 6, 7}, 32, .stride = {2, 2, 2}},
        {16, {6, 3, 5}, 16, {3, 1, 1}, .before = {1}, .after = {1}, .stacked = 2},
        {13, {3, 6, 5}, 9, {1, 3, 3}, {1, 2, 2}, .before = {0, 1, 1}, .after = {0, 1, 1}},
        {8, {1, 2, 3}, 8, {2, 2, 2}, .before = {3, 3, 3}, .after = {2, 2, 2}}, /* all padding */
        {8, {20, 2, 2}, 8, {2, 1, 1}, .dilation = {18}}, /* past TMA's corners */
        /* First layers. */
        {1, {5, 9, 11}, 32, SAME_3X3X3},
        {3, {4, 13, 15}, 64, {3, 7, 7}, {1, 2, 2}, .before = {1, 3, 3}, .after = {1, 3, 3}},
        {2, {7, 5, 9}, 5, {3, 2, 4}, {2, 1, 1}, {2, 1, 2}, {1, 0, 3}, {2, 1, 0}, .stacked = 2},
        /* Groups, and depthwise filters. */
        {32, {3, 4, 5}, 48, SAME_3X3X3, .groups = 2, .residual = true},
        {6, {3, 4, 5}, 12, SAME_3X3X3, .groups = 6},
        {24, {4, 5, 9}, 24, SAME_3X3X3, .groups = 24, .residual = true},
        {19, {5, 6, 17}, 19, {5, 3, 5}, {2, 1, 2}, {1, 2, 1}, {6, 1, 2}, {1, 2, 2}, .groups = 19},
    };
    for (size_t i = 0; i < CVD_COUNT(rows); i++)
        add_conv(b, &rows[i], false);
}

void activated_volume_convs(cvd_builder *b)
{
    static const row rows[] = {{16, {4, 4, 8}, 40, SAME_3X3X3},
                               {3, {3, 4, 5}, 16, SAME_3X3X3},
                               {16, {3, 4, 5}, 16, SAME_3X3X3, .groups = 16}};
    for (size_t i = 0; i < CVD_COUNT(rows); i++)
        cvd_build_unary(b, (cvd_function){CVD_FN_LEAKY_RELU, 0.1F, 0},
                        add_conv(b, &rows[i], false));
}

void transposed_convs(cvd_builder *b)
{
    static const row rows[] = {
        {32, {0, 5, 7}, 64, {0, 2, 2}, .stride = {0, 2, 2}},
        {16, {0, 90, 70}, 24, {0, 2, 2}, .stride = {0, 2, 2}}, /* several tiles for each block */
        {24, {0, 6, 5}, 8, {0, 4, 3}, {0, 2, 3}, .before = {0, 1, 0}, .after = {0, 1, 0}},
        {64, {3, 4, 5}, 32, {2, 2, 2}, .stride = {2, 2, 2}},
        {8, {3, 2, 5}, 16, {3, 2, 2}, {2, 1, 2}, .stacked = 2},
    };
    for (size_t i = 0; i < CVD_COUNT(rows); i++)
        add_conv(b, &rows[i], true);
}

void volume_pools(cvd_builder *b)
{
    static const row rows[] = {
        {32, {4, 6, 8}, .size = {2, 2, 2}, .stride = {2, 2, 2}},
        {19, {5, 7, 6}, SAME_3X3X3, .stride = {1, 2, 2}, .stacked = 2},
        {8, {7, 5, 9}, 0, {2, 3, 4}, {3, 1, 2}, {2, 1, 2}, {1, 2, 0}, .after = {0, 1, 3}},
        {264, {19, 2, 2}, .size = {17, 2, 1}}, /* more planes and channels than a CPU holds */
    };
    static const cvd_pooling poolings[] = {{CVD_OP_MAX_POOL, .ceil = true},
                                           {.op = CVD_OP_AVG_POOL},
                                           {CVD_OP_AVG_POOL, .count_padding = true}};
    for (size_t i = 0; i < CVD_COUNT(rows); i++) {
        cvd_sliding_window windows[3];
        set_windows(&rows[i], windows);
        for (size_t p = 0; p < CVD_COUNT(poolings); p++)
            cvd_build_pool(b, add_input(b, &rows[i]), poolings[p], windows);
    }
}
