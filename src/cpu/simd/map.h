/* map.h: functions of rows, and the way of sums through an epilogue. */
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
                const part lanes = part_of(m.columns - i);                                         \
                const vec x = load_part(m.x + row * m.x_pitch + i, lanes);                         \
                const vec y = (kind) < CVD_FN_ADD ? x                                              \
                              : m.y_repeats       ? splat(m.y[row * m.y_pitch])                    \
                                                  : load_part(m.y + row * m.y_pitch + i, lanes);         \
                (void)y;                                                                           \
                store_part(m.out + row * m.out_pitch + i, at_least(formula, splat(m.least)),       \
                           lanes);                                                                 \
            }                                                                                      \
        }                                                                                          \
        break;
        VECTOR_FORMULAS(MAP)
#undef MAP
    default:
        break;
    }
}

/* Into the epilogue's first row. Its function follows by apply_function, while the rows are in L1.
 */
INLINE void let_out(const cvd_cpu_epilogue *out, int64_t column, vec sum, part lanes)
{
    if (out->residual)
        sum += load_part(out->residual + column, lanes);
    store_part(out->y + column, clip(sum, out->least, out->most), lanes);
}

INLINE void next_row(cvd_cpu_epilogue *out)
{
    out->y += out->y_pitch;
    OPAQUE(out->y);
    if (out->residual)
        out->residual += out->residual_pitch;
}

INLINE void apply_function(const cvd_cpu_epilogue *out, int64_t first_row, int64_t rows,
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
            const part lanes = part_of(columns - i);
            vec value = load_part(x + row * x_pitch + i, lanes);
            if (weights)
                value = mul_add(value, load_part(weights + i, lanes), load_part(bias + i, lanes));
            let_out(&out, i, value, lanes);
        }
        apply_function(&out, 0, 1, columns);
    }
}
