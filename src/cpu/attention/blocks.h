/* blocks.h: what matmul and attention share, to put strided matrices through the GEMM microkernel.
 */
#pragma once

#include "backend/matrices.h"
#include "cpu/layer.h"

/* One matrix, or a part of one. */
typedef struct {
    float *data;
    int64_t rows, columns, row_stride, column_stride;
} cvd_cpu_block;

cvd_cpu_block cvd_cpu_block_of(const cvd_matrices *m, const cvd_stack *stack, int64_t item);

/* At most this many rows and columns, from a corner on. */
cvd_cpu_block cvd_cpu_block_part(cvd_cpu_block whole, int64_t row, int64_t rows, int64_t column,
                                 int64_t columns);

static inline cvd_cpu_block cvd_cpu_block_transposed(cvd_cpu_block x)
{
    return (cvd_cpu_block){x.data, x.columns, x.rows, x.column_stride, x.row_stride};
}

/* Copies it to rows that are `pitch` floats apart, and pads those with zeros. */
cvd_cpu_block cvd_cpu_block_pack(cvd_cpu_block x, float *to, int64_t pitch);

/* The block itself if its rows are contiguous, and otherwise a copy in the scratch memory. */
cvd_cpu_block cvd_cpu_block_rows(cvd_cpu_block x, float *scratch);

enum { CVD_CPU_BLOCK_ROWS = 256 };

/* out = max(x * panel, least), or with `adds` max(out + x * panel, least). x has contiguous rows,
 * and CVD_CPU_BLOCK_ROWS of them at most. The panel is packed, in whole vectors. */
void cvd_cpu_block_multiply(const cvd_kernels *kernels, cvd_cpu_block x, const float *panel,
                            cvd_cpu_block out, bool adds, float least);

/* The cost model's time for copying one float across a stride. */
#define CVD_CPU_STRIDED_COPY_S 0.4e-9
