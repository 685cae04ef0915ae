/* matrices.h: a matmul or an attention in the form that kernels run, with strides in elements. Both
 * backends compile the inline parts. */
#pragma once

#include "backend/algorithm.h"
#include "base/everywhere.h"
#include "graph/ops/matmul.h"

enum { CVD_MAX_STACK_LOOPS = CVD_MAX_RANK - CVD_MATMUL_LOOPS + 1, CVD_MAX_ADDENDS = 2 };

/* The loops that count the matrices, the images among them. The fastest comes first. */
typedef struct {
    int64_t count; /* the product of the sizes */
    int rank, sizes[CVD_MAX_STACK_LOOPS];
} cvd_stack;

/* An operand's matrix for each item of a stack. */
typedef struct {
    void *d_data; /* NULL until it is bound */
    cvd_dtype type;
    bool in_weights;
    int rows, columns;
    int64_t start, row_stride, column_stride, strides[CVD_MAX_STACK_LOOPS];
} cvd_matrices;

typedef struct {
    cvd_stack stack;
    cvd_matrices x, y, out; /* [rows][inner], [inner][columns] and [rows][columns] */
    cvd_activation activation;
} cvd_matmul;

typedef struct {
    cvd_stack stack;
    cvd_matrices q, k, v, out;             /* each has a row for each query, or for each key */
    cvd_matrices addends[CVD_MAX_ADDENDS]; /* [queries][keys] */
    int addend_count;
    float scale;
    bool guarded;
    cvd_activation activation;
} cvd_attention;

/* These describe a step's first node. Without a binding they have no addresses. */
cvd_matmul cvd_matmul_describe(const cvd_step *step);
cvd_attention cvd_attention_describe(const cvd_step *step);

/* Factors that are constants are stored as `constants`, and addends in fp32. */
cvd_status cvd_matmul_locate(cvd_matmul *out, const cvd_step *step, const cvd_binding *binding,
                             cvd_dtype constants, cvd_error *err);
cvd_status cvd_attention_locate(cvd_attention *out, const cvd_step *step,
                                const cvd_binding *binding, cvd_dtype constants, cvd_error *err);

CVD_EVERYWHERE cvd_matrices cvd_matrices_transposed(cvd_matrices m)
{
    const int rows = m.rows;
    const int64_t row_stride = m.row_stride;
    m.rows = m.columns, m.row_stride = m.column_stride;
    m.columns = rows, m.column_stride = row_stride;
    return m;
}

/* The same numbers, as the product of y's transpose and x's. */
static inline cvd_matmul cvd_matmul_transposed(const cvd_matmul *product)
{
    cvd_matmul result = *product;
    result.x = cvd_matrices_transposed(product->y);
    result.y = cvd_matrices_transposed(product->x);
    result.out = cvd_matrices_transposed(product->out);
    return result;
}

/* The offset of the first element of an item's matrix. */
CVD_EVERYWHERE int64_t cvd_matrix_start(const cvd_matrices *m, const cvd_stack *stack, int64_t item)
{
    int64_t at = m->start;
    for (int loop = 0; loop < stack->rank; loop++) {
        const int size = stack->sizes[loop];
        const int64_t rest = item >> 32 ? item / size : (int64_t)((uint32_t)item / (uint32_t)size);
        at += (item - rest * size) * m->strides[loop];
        item = rest;
    }
    return at;
}
