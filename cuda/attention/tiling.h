/* tiling.h: the tiles, shared memory and cost models of mma_matmul and mma_attention. */
#pragma once

#include "backend/matrices.h"
#include "common/divisor.h"
#include "common/gpu.h"

enum {
    CVD_MATRIX_THREADS = 128,
    CVD_MATRIX_SHARED_BYTES = 99 * 1024, /* what a block may have on every card from 8.0 on */
    /* A row in shared memory is a multiple of 32 bytes and this. So eight rows cover all banks. */
    CVD_ROW_PADDING_BYTES = 16,
    CVD_MATMUL_STEP_BYTES = 128, /* of the inner axis, in one stage */
    CVD_KEY_BLOCK = 64
};

/* X(depth, width, queries of a block). A head is padded to the first sizes that hold it. */
/* clang-format off */
#define CVD_ATTENTION_TILES(X)                                                                     \
    X(32, 32, 64) X(32, 32, 128) X(32, 64, 64) X(48, 48, 64)                                       \
    X(64, 64, 64) X(64, 64, 128) X(80, 80, 64) X(128, 128, 64)
/* clang-format on */

/* How a kernel moves an operand's rows. */
typedef struct {
    cvd_matrices m;
    /* 16 or 8 if its rows are contiguous and start at multiples of that, and otherwise 0. With 16,
     * offsets within a tile fit an int. For an addend, the size of two elements instead. */
    int vector_bytes;
} cvd_tiled_matrices;

/* A block's index is split by these, fastest first: its tile's column and row, and then the stack.
 */
typedef struct {
    cvd_divisor across, down, stack[CVD_MAX_STACK_LOOPS];
    int stack_rank, blocks, stages, shared_bytes;
} cvd_matrix_grid;

/* Each factor is kept as [lines][inner], or if it is `transposed` as [inner][lines], where its
 * lines are the output's rows for x and its columns for y. */
typedef struct {
    cvd_tiled_matrices x, y, out;
    bool x_transposed, y_transposed;
    int side, inner; /* tiles are square */
    cvd_activation activation;
    cvd_matrix_grid grid;
} cvd_matmul_tiling;

typedef struct {
    cvd_tiled_matrices q, k, v, out, addends[CVD_MAX_ADDENDS];
    int addend_count, tile; /* an index into CVD_ATTENTION_TILES */
    float scale;
    bool guarded;
    cvd_activation activation;
    cvd_matrix_grid grid;
} cvd_attention_tiling;

const char *cvd_matmul_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_matmul_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_matmul_tiling cvd_matmul_make_tiling(const cvd_matmul *product, const cvd_config *config);

const char *cvd_attention_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_attention_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_attention_tiling cvd_attention_make_tiling(const cvd_attention *attention,
                                               const cvd_config *config);
