/* attention.h: matmul, where an item is an element of the output, and attention, where it is a few
 * neighbouring elements of one query's output. */
#pragma once

#include "backend/matrices.h"
#include "backend/portable/portable.h"

#include <math.h>

enum { CVD_ATTENTION_ITEM_WIDTH = 16, CVD_MATRIX_RUN = 256 /* A sum in runs keeps its digits. */ };

/* The sum along a row of x and a column of y, which start at these offsets. */
CVD_EVERYWHERE float cvd_matrix_dot(const cvd_matrices *x, int64_t x_at, const cvd_matrices *y,
                                    int64_t y_at, int64_t y_stride)
{
    float sum = 0;
    for (int first = 0; first < x->columns; first += CVD_MATRIX_RUN) {
        float run = 0;
        for (int i = first; i < x->columns && i < first + CVD_MATRIX_RUN; i++)
            run += cvd_read_float(x->d_data, x->type, x_at + i * x->column_stride) *
                   cvd_read_float(y->d_data, y->type, y_at + i * y_stride);
        sum += run;
    }
    return sum;
}

CVD_EVERYWHERE int64_t cvd_matrix_at(const cvd_matrices *m, const cvd_stack *stack, int64_t matrix,
                                     int64_t row, int64_t column)
{
    return cvd_matrix_start(m, stack, matrix) + row * m->row_stride + column * m->column_stride;
}

typedef struct {
    cvd_items items;
    cvd_matmul product;
} cvd_matmul_args;

cvd_portable_bind cvd_matmul_bind;

CVD_EVERYWHERE void cvd_matmul_item(const cvd_matmul_args *args, int64_t item)
{
    const cvd_matmul *p = &args->product;
    const int64_t line = item / p->out.columns, column = item % p->out.columns;
    const int64_t matrix = line / p->out.rows, row = line % p->out.rows;
    const float sum =
        cvd_matrix_dot(&p->x, cvd_matrix_at(&p->x, &p->stack, matrix, row, 0), &p->y,
                       cvd_matrix_at(&p->y, &p->stack, matrix, 0, column), p->y.row_stride);
    cvd_write_float(p->out.d_data, p->out.type,
                    cvd_matrix_at(&p->out, &p->stack, matrix, row, column), sum, p->activation);
}

typedef struct {
    cvd_items items;
    cvd_attention attention;
    int parts; /* items for each query */
} cvd_attention_args;

cvd_portable_bind cvd_attention_bind;

/* The softmax is online: the sums so far are rescaled whenever a larger score comes. */
CVD_EVERYWHERE void cvd_attention_item(const cvd_attention_args *args, int64_t item)
{
    const cvd_attention *a = &args->attention;
    const int64_t line = item / args->parts, first = item % args->parts * CVD_ATTENTION_ITEM_WIDTH;
    const int64_t head = line / a->q.rows, query = line % a->q.rows, left = a->v.columns - first;
    const int64_t q_at = cvd_matrix_at(&a->q, &a->stack, head, query, 0);
    const int64_t k_at = cvd_matrix_at(&a->k, &a->stack, head, 0, 0);
    const int64_t v_at = cvd_matrix_at(&a->v, &a->stack, head, 0, first);
    int64_t addend_at[CVD_MAX_ADDENDS] = {0};
    for (int i = 0; i < a->addend_count; i++)
        addend_at[i] = cvd_matrix_at(&a->addends[i], &a->stack, head, query, 0);

    float most = -INFINITY, total = 0, sums[CVD_ATTENTION_ITEM_WIDTH] = {0};
    for (int64_t key = 0; key < a->k.rows; key++) {
        float score = a->scale * cvd_matrix_dot(&a->q, q_at, &a->k, k_at + key * a->k.row_stride,
                                                a->k.column_stride);
        for (int i = 0; i < a->addend_count; i++)
            score += cvd_read_float(a->addends[i].d_data, a->addends[i].type,
                                    addend_at[i] + key * a->addends[i].column_stride);
        const float kept = score > most ? expf(most - score) : 1;
        most = score > most ? score : most;
        const float weight = score == -INFINITY ? 0 : expf(score - most);
        const int64_t value_at = v_at + key * a->v.row_stride;
        total = total * kept + weight;
        for (int i = 0; i < CVD_ATTENTION_ITEM_WIDTH && i < left; i++)
            sums[i] = sums[i] * kept + weight * cvd_read_float(a->v.d_data, a->v.type,
                                                               value_at + i * a->v.column_stride);
    }
    const int64_t out_at = cvd_matrix_at(&a->out, &a->stack, head, query, first);
    for (int i = 0; i < CVD_ATTENTION_ITEM_WIDTH && i < left; i++)
        cvd_write_float(a->out.d_data, a->out.type, out_at + i * a->out.column_stride,
                        a->guarded && !(total > 0) ? 0 : sums[i] / total, a->activation);
}
