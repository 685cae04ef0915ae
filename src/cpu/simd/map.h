/* map.h: elementwise functions of rows, and the epilogue that all convolutions share. */
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/functions.h"

static void map(const cvd_map_rows *job)
{
    const cvd_map_rows m = *job;
    const float alpha = m.function.alpha, beta = m.function.beta;
    switch (m.function.kind) {
#define MAP(kind, formula)                                                                         \
    case kind:                                                                                     \
        for (int64_t row = 0; row < m.rows; row++) {                                               \
            for (int64_t i = 0; i < m.columns; i += LANES) {                                       \
                const lane_mask lanes = mask_for(m.columns - i);                                   \
                const vec x = load_masked(m.x + row * m.x_pitch + i, lanes);                       \
                const vec y = (kind) < CVD_FN_ADD ? x                                              \
                              : m.y_repeats       ? splat(m.y[row * m.y_pitch])                    \
                                                  : load_masked(m.y + row * m.y_pitch + i, lanes);       \
                (void)y;                                                                           \
                store_masked(m.out + row * m.out_pitch + i, at_least(formula, splat(m.least)),     \
                             lanes);                                                               \
            }                                                                                      \
        }                                                                                          \
        break;
        VECTOR_FORMULAS(MAP)
#undef MAP
    default:
        break;
    }
}

/* Adds the residual, clamps and stores, in the epilogue's first row. apply_activation is a second
 * pass over the rows, while they are still in L1. */
INLINE void finish_sum(const cvd_cpu_epilogue *out, int64_t column, vec sum, lane_mask lanes)
{
    if (out->residual)
        sum += load_masked(out->residual + column, lanes);
    store_masked(out->y + column, clip(sum, out->least, out->most), lanes);
}

INLINE void next_row(cvd_cpu_epilogue *out)
{
    out->y += out->y_pitch;
    OPAQUE(out->y);
    if (out->residual)
        out->residual += out->residual_pitch;
}

INLINE void apply_activation(const cvd_cpu_epilogue *out, int64_t first_row, int64_t rows,
                             int64_t columns)
{
    if (out->activation.kind == CVD_FN_COPY)
        return;
    float *y = out->y + first_row * out->y_pitch;
    map(&(cvd_map_rows){.function = out->activation,
                        .least = -INFINITY,
                        .rows = rows,
                        .columns = columns,
                        .x = y,
                        .out = y,
                        .x_pitch = out->y_pitch,
                        .out_pitch = out->y_pitch});
}

static void scale(const float *x, int64_t x_pitch, int64_t rows, int64_t columns,
                  const float *weights, const float *bias, const cvd_cpu_epilogue *epilogue)
{
    cvd_cpu_epilogue out = *epilogue;
    for (int64_t row = 0; row < rows; row++, next_row(&out)) {
        for (int64_t i = 0; i < columns; i += LANES) {
            const lane_mask lanes = mask_for(columns - i);
            vec value = load_masked(x + row * x_pitch + i, lanes);
            if (weights)
                value =
                    mul_add(value, load_masked(weights + i, lanes), load_masked(bias + i, lanes));
            finish_sum(&out, i, value, lanes);
        }
        apply_activation(&out, 0, 1, columns);
    }
}
