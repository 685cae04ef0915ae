/* gemm.h: the GEMM microkernels, whose tiles of accumulators fill the registers. Each term loads a
 * few vectors of weights, and broadcasts one input per row. */
#pragma once

#include "cpu/simd/map.h"

enum { PANEL_VECTORS = LANES == 16 ? 4 : 2, WIDE_TILE_ROWS = 6, NARROW_TILE_ROWS = 8 };

/* What a tile prefetches: on each term it moves on by this many bytes. */
typedef struct {
    const char *at;
    int64_t step_bytes;
} prefetch_cursor;

INLINE void microkernel(const cvd_cpu_gemm_args *job, int64_t first, prefetch_cursor ahead,
                        const int rows, const int vectors)
{
    vec sums[NARROW_TILE_ROWS][PANEL_VECTORS];
    UNROLL
    for (int row = 0; row < rows; row++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = load(job->bias + (int64_t)v * LANES);
    }
    const float *weights = job->weights;
    for (int64_t piece = 0; piece < job->pieces; piece++) {
        const float *x[NARROW_TILE_ROWS];
        UNROLL
        for (int row = 0; row < rows; row++)
            x[row] = job->x[(first + row) * job->x_pitch + piece];
        const int64_t end = job->offset + job->piece_floats;
        _Pragma("GCC unroll 2") for (int64_t i = job->offset; i < end;
                                     i++, weights += (int64_t)vectors * LANES)
        {
            __builtin_prefetch(ahead.at, 0, 2);
            ahead.at += ahead.step_bytes;
            vec w[PANEL_VECTORS];
            UNROLL
            for (int v = 0; v < vectors; v++)
                w[v] = load(weights + (int64_t)v * LANES);
            UNROLL
            for (int row = 0; row < rows; row++) {
                const vec input = splat(x[row][i]);
                UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[row][v] = mul_add(input, w[v], sums[row][v]);
            }
        }
    }
    cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&job->out, first, 0);
    const lane_mask whole = mask_for(LANES);
    const lane_mask last = mask_for(job->columns - (int64_t)(vectors - 1) * LANES);
    UNROLL
    for (int row = 0; row < rows; row++, next_row(&out)) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            finish_sum(&out, (int64_t)v * LANES, sums[row][v], v + 1 < vectors ? whole : last);
    }
}

typedef void tile_function(const cvd_cpu_gemm_args *job, int64_t first, prefetch_cursor ahead);

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##x##vectors(const cvd_cpu_gemm_args *job, int64_t first,               \
                                        prefetch_cursor ahead)                                     \
    {                                                                                              \
        microkernel(job, first, ahead, rows, vectors);                                             \
    }
#define LIST_TILE(rows, vectors) [(vectors)-1][(rows)-1] = tile_##rows##x##vectors,

/* clang-format off */
#define WIDE(TILE, v) TILE(1, v) TILE(2, v) TILE(3, v) TILE(4, v) TILE(5, v) TILE(6, v)
#define NARROW(TILE, v) WIDE(TILE, v) TILE(7, v) TILE(8, v)
#ifdef CVD_SIMD_AVX512
#define TILES(TILE) NARROW(TILE, 1) NARROW(TILE, 2) NARROW(TILE, 3) WIDE(TILE, 4)
#else
#define TILES(TILE) NARROW(TILE, 1) WIDE(TILE, 2)
#endif
/* clang-format on */

TILES(DEFINE_TILE)
static tile_function *const tile_functions[PANEL_VECTORS][NARROW_TILE_ROWS] = {TILES(LIST_TILE)};

/* A panel's part of a row is too short for the hardware prefetcher to follow. */
INLINE void prefetch_epilogue(const cvd_cpu_epilogue *out, int64_t first, int64_t rows,
                              int64_t columns)
{
    for (int64_t row = first; row < first + rows; row++) {
        for (int64_t i = 0; i < columns; i += LINE_FLOATS) {
            __builtin_prefetch(out->y + row * out->y_pitch + i, 1);
            if (out->residual && out->residual != out->y)
                __builtin_prefetch(out->residual + row * out->residual_pitch + i);
        }
    }
}

/* Tiles differ by one row at most, since a very short one leaves the FMA units idle. Together they
 * prefetch as many weights as they read. */
static void gemm(const cvd_cpu_gemm_args *job)
{
    const int vectors = (int)((job->columns + LANES - 1) / LANES), rows = (int)job->rows;
    const int tiles = vectors == PANEL_VECTORS ? (rows + WIDE_TILE_ROWS - 1) / WIDE_TILE_ROWS
                                               : (rows + NARROW_TILE_ROWS - 1) / NARROW_TILE_ROWS;
    const int least_rows = rows / tiles, taller_tiles = rows % tiles;
    const int share_bytes = (vectors * (int)sizeof(vec) + tiles - 1) / tiles;
    const int line_bytes = LINE_FLOATS * sizeof(float);
    prefetch_cursor ahead = {(const char *)job->upcoming,
                             share_bytes < line_bytes ? share_bytes : line_bytes};
    int finished = 0; /* the activation lags by a tile, whose stores are done by then */
    for (int tile = 0, first = 0; tile < tiles; tile++) {
        const int count = least_rows + (tile < taller_tiles);
        prefetch_epilogue(&job->out, first, count, job->columns);
        tile_functions[vectors - 1][count - 1](job, first, ahead);
        apply_activation(&job->out, finished, first - finished, job->columns);
        finished = first;
        ahead.at += ahead.step_bytes * job->pieces * job->piece_floats;
        first += count;
    }
    apply_activation(&job->out, finished, rows - finished, job->columns);
}
