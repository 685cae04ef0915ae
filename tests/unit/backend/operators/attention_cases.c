#include "backend/operators/attention_cases.h"

#include "base/arith.h"
#include "runner.h"

#include <stdio.h>

/* How matrices [heads][rows][columns] lie in memory. */
typedef enum {
    PACKED,     /* a pixel has a row of each head, as after a projection */
    SHIFTED,    /* likewise, but after one spare channel, so that nothing is aligned */
    STACKED,    /* a pixel is one row */
    TRANSPOSED, /* a pixel is one column */
    SCATTERED,  /* a pixel has one element of each head */
    SHARED,     /* all heads have the same matrix */
    CONSTANT,
    ABSENT
} layout;

static cvd_array *input(cvd_builder *b, int64_t channels, int64_t height, int64_t width)
{
    char name[16];
    snprintf(name, sizeof name, "x%d", b->graph->input_count);
    const cvd_shape shape = {4, {b->graph->batched ? CVD_BATCH : 2, channels, height, width}};
    return cvd_build_input(b, name, &shape, false);
}

static cvd_array *matrices(cvd_builder *b, layout how, int64_t heads, int64_t rows, int64_t columns)
{
    if (how == CONSTANT)
        return cvd_build_reshape(b,
                                 cvd_build_range(b, 1, 1, heads * rows * columns, CVD_TYPE_FLOAT),
                                 &(cvd_shape){3, {heads, rows, columns}}, CVD_NO_BATCH);
    if (how == SCATTERED)
        return input(b, heads, rows, columns);
    if (how == TRANSPOSED)
        return cvd_build_move_axis(b, input(b, rows, heads, columns), 1, 2);
    if (how == STACKED || how == SHARED)
        return cvd_build_move_axis(b, input(b, columns, how == SHARED ? 1 : heads, rows), 1, 3);
    const int64_t spare = how == SHIFTED;
    cvd_array *x = input(b, spare + heads * columns, 1, rows);
    x = cvd_build_slice(b, x, 1, spare, heads * columns, 1);
    x = cvd_build_reshape(b, x, &(cvd_shape){4, {x->shape.dims[0], heads, columns, rows}},
                          x->batch);
    return cvd_build_move_axis(b, x, 2, 3);
}

void awkward_matmuls(cvd_builder *b)
{
    static const struct {
        int heads, rows, columns, inner;
        layout x, y;
    } shapes[] = {
        {2, 70, 67, 40, STACKED, STACKED},     {2, 70, 67, 41, STACKED, TRANSPOSED},
        {2, 67, 70, 33, TRANSPOSED, STACKED},  {1, 131, 133, 19, TRANSPOSED, TRANSPOSED},
        {3, 33, 16, 200, STACKED, PACKED},     /* more terms than a pipeline holds */
        {1, 9, 11, 1100, STACKED, TRANSPOSED}, /* and than one pass takes */
        {3, 16, 21, 24, PACKED, TRANSPOSED},   /* its output is transposed */
        {3, 17, 9, 12, PACKED, PACKED},        /* heads that start at half a vector */
        {2, 19, 13, 35, SHIFTED, SHIFTED},     {3, 5, 7, 9, SCATTERED, SCATTERED},
        {4, 2, 2, 1, STACKED, SHARED},         {3, 40, 130, 8, SHARED, STACKED},
        {2, 24, 18, 16, CONSTANT, STACKED},    {2, 15, 7, 21, TRANSPOSED, CONSTANT},
    };
    for (size_t i = 0; i < CVD_COUNT(shapes); i++)
        cvd_build_matmul(
            b, matrices(b, shapes[i].x, shapes[i].heads, shapes[i].rows, shapes[i].inner),
            matrices(b, shapes[i].y, shapes[i].heads, shapes[i].inner, shapes[i].columns));
    cvd_array *x = matrices(b, STACKED, 2, 11, 16);
    cvd_build_matmul(b, cvd_build_slice(b, x, 2, 10, 11, -1), cvd_build_move_axis(b, x, 3, 2));
}

typedef struct {
    int heads, queries, keys, depth, width;
    layout q, k, v, bias, mask;
    bool mask_is_one_row;
} attention_case;

/* Writes each attention out in its parts, and leaves it to the pass to make one layer of them. */
static void attend(cvd_builder *b, const attention_case *cases, int count)
{
    for (const attention_case *c = cases; c < cases + count; c++) {
        cvd_array *k = cvd_build_unsqueeze(b, matrices(b, c->k, c->heads, c->keys, c->depth), 0);
        k = cvd_build_squeeze(b, cvd_build_move_axis(b, k, k->shape.rank - 1, k->shape.rank - 2),
                              1);
        cvd_array *x = cvd_build_matmul(b, matrices(b, c->q, c->heads, c->queries, c->depth), k);
        x = cvd_build_binary(b, CVD_FN_MUL, x,
                             cvd_build_scalar(b, (c - cases) % 5 == 4 ? -0.3 : 0.4));
        if (c->bias != ABSENT)
            x = cvd_build_binary(b, CVD_FN_ADD, x,
                                 matrices(b, c->bias, c->heads, c->queries, c->keys));
        if (c->mask != ABSENT)
            x = cvd_build_binary(
                b, CVD_FN_ADD, x,
                matrices(b, c->mask, c->heads, c->mask_is_one_row ? 1 : c->queries, c->keys));
        x = cvd_build_matmul(b, cvd_build_softmax(b, x, 3),
                             matrices(b, c->v, c->heads, c->keys, c->width));
        ck_assert_msg(x != NULL, "%s", b->error.text);
        char name[16];
        snprintf(name, sizeof name, "y%d", b->graph->output_count);
        ck_assert_int_eq(cvd_graph_add_output(b->graph, name, x->tensor, &b->error), CVD_OK);
    }
    ck_assert_int_eq(cvd_graph_optimise(b->graph, &b->error), CVD_OK);
    ck_assert_int_eq(b->graph->layer_count, count);
}

void attention_of_each_size(cvd_builder *b)
{
    static const attention_case cases[] = {
        {2, 67, 197, 64, 64, PACKED, PACKED, PACKED, ABSENT, ABSENT, false},
        {1, 133, 65, 32, 32, STACKED, STACKED, STACKED, ABSENT, ABSENT, false},
        {3, 17, 64, 16, 16, PACKED, PACKED, PACKED, ABSENT, ABSENT, false},
        {3, 16, 70, 36, 36, PACKED, PACKED, PACKED, ABSENT, ABSENT, false},
        {2, 9, 33, 48, 48, PACKED, SHARED, SHARED, ABSENT, ABSENT, false},
        {2, 20, 17, 60, 60, PACKED, PACKED, PACKED, ABSENT, ABSENT, false},
        {1, 18, 81, 80, 80, PACKED, PACKED, PACKED, ABSENT, ABSENT, false},
        {1, 5, 130, 128, 128, STACKED, STACKED, STACKED, ABSENT, ABSENT, false},
        {2, 30, 30, 32, 64, PACKED, PACKED, PACKED, ABSENT, ABSENT, false},
        {1, 7, 9, 100, 20, STACKED, STACKED, STACKED, ABSENT, ABSENT, false},
        {1, 3, 5, 140, 150, STACKED, STACKED, STACKED, ABSENT, ABSENT, false},
        {1, 3, 600, 8, 8, STACKED, STACKED, STACKED, ABSENT, ABSENT, false},
        {2, 1, 50, 24, 24, CONSTANT, PACKED, PACKED, ABSENT, ABSENT, false},
        {2, 6, 1, 8, 1, STACKED, STACKED, STACKED, ABSENT, ABSENT, false},
        {2, 19, 67, 33, 21, SHIFTED, SHIFTED, SHIFTED, ABSENT, ABSENT, false},
        {2, 21, 13, 16, 24, TRANSPOSED, TRANSPOSED, TRANSPOSED, ABSENT, ABSENT, false},
        {3, 4, 6, 7, 5, SCATTERED, SCATTERED, SCATTERED, ABSENT, ABSENT, false},
    };
    attend(b, cases, CVD_COUNT(cases));
}

void attention_with_addends(cvd_builder *b)
{
    static const attention_case cases[] = {
        {3, 49, 49, 32, 32, PACKED, PACKED, PACKED, CONSTANT, ABSENT, false},
        {2, 9, 70, 16, 16, PACKED, PACKED, PACKED, CONSTANT, CONSTANT, true},
        {2, 20, 131, 32, 32, PACKED, PACKED, PACKED, ABSENT, SHARED, true},
        {2, 66, 15, 64, 64, PACKED, PACKED, PACKED, CONSTANT, STACKED, false},
        {2, 11, 13, 8, 8, PACKED, PACKED, PACKED, TRANSPOSED, SHIFTED, false},
        {2, 10, 12, 16, 16, PACKED, CONSTANT, CONSTANT, CONSTANT, ABSENT, false},
    };
    attend(b, cases, CVD_COUNT(cases));
}
