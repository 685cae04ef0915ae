#include "cpu/attention/blocks.h"

#include "base/arith.h"

#include <string.h>

cvd_cpu_block cvd_cpu_block_of(const cvd_matrices *m, const cvd_stack *stack, int64_t item)
{
    return (cvd_cpu_block){(float *)m->d_data + cvd_matrix_start(m, stack, item), m->rows,
                           m->columns, m->row_stride, m->column_stride};
}

cvd_cpu_block cvd_cpu_block_part(cvd_cpu_block whole, int64_t row, int64_t rows, int64_t column,
                                 int64_t columns)
{
    whole.data += row * whole.row_stride + column * whole.column_stride;
    whole.rows = cvd_min(rows, whole.rows - row);
    whole.columns = cvd_min(columns, whole.columns - column);
    return whole;
}

/* Four columns at a time, so that a transposition reads and writes only a few lines at once. */
static void gather_columns(cvd_cpu_block x, float *to, int64_t pitch)
{
    const int64_t across = x.column_stride;
    int64_t column = 0;
    for (; column + 4 <= x.columns; column += 4) {
        for (int64_t row = 0; row < x.rows; row++) {
            const float *from = x.data + row * x.row_stride + column * across;
            const float four[] = {from[0], from[across], from[2 * across], from[3 * across]};
            memcpy(to + row * pitch + column, four, sizeof four);
        }
    }
    for (; column < x.columns; column++)
        for (int64_t row = 0; row < x.rows; row++)
            to[row * pitch + column] = x.data[row * x.row_stride + column * across];
}

cvd_cpu_block cvd_cpu_block_pack(cvd_cpu_block x, float *to, int64_t pitch)
{
    if (x.column_stride != 1)
        gather_columns(x, to, pitch);
    for (int64_t row = 0; x.column_stride == 1 && row < x.rows; row++)
        memcpy(to + row * pitch, x.data + row * x.row_stride, (size_t)x.columns * sizeof *to);
    for (int64_t row = 0; pitch > x.columns && row < x.rows; row++)
        memset(to + row * pitch + x.columns, 0, (size_t)(pitch - x.columns) * sizeof *to);
    return (cvd_cpu_block){to, x.rows, x.columns, pitch, 1};
}

cvd_cpu_block cvd_cpu_block_rows(cvd_cpu_block x, float *scratch)
{
    return x.column_stride == 1 ? x : cvd_cpu_block_pack(x, scratch, x.columns);
}

void cvd_cpu_block_multiply(const cvd_kernels *kernels, cvd_cpu_block x, const float *panel,
                            cvd_cpu_block out, bool adds, float least)
{
    static _Alignas(64) const float no_bias[CVD_MAX_PANEL];
    const float *rows[CVD_CPU_BLOCK_ROWS];
    for (int64_t row = 0; row < x.rows; row++)
        rows[row] = x.data + row * x.row_stride;
    kernels->gemm(&(cvd_cpu_gemm_args){.rows = x.rows,
                                       .columns = out.columns,
                                       .x = rows,
                                       .x_pitch = 1,
                                       .pieces = 1,
                                       .piece_floats = x.columns,
                                       .weights = panel,
                                       .bias = no_bias,
                                       .out = {.y = out.data,
                                               .residual = adds ? out.data : NULL,
                                               .y_pitch = out.row_stride,
                                               .residual_pitch = out.row_stride,
                                               .least = least,
                                               .most = INFINITY},
                                       .upcoming = panel});
}
