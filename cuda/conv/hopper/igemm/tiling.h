/* tiling.h: tiles, shared memory and grids of the Hopper implicit GEMM.
 * The product has a row per output pixel and a column per filter. fused_gemm.h cuts its sum into
 * steps. */
#pragma once

#include "common/gpu.h"
#include "conv/hopper/fused_gemm.h"

typedef enum {
    CVD_IGEMM_IM2COL, /* the input is loaded once per tap */
    CVD_IGEMM_HALO    /* once for all taps, as a patch with a halo */
} cvd_igemm_mainloop;

/* The compiled kernels, as X(teams, warpgroups, slabs, columns, blocks, slices). A team of
 * warpgroups works on one tile, each on `slabs` slabs of 64 pixels. Two teams take turns, so that
 * one's epilogue hides under the other's arithmetic. Registers allow `blocks` blocks on a
 * multiprocessor. The halo main loop multiplies `slices` times 32 bytes of each step; the im2col
 * one has 0 there. */
#define CVD_IGEMM_TILES(X)                                                                         \
    X(1, 1, 1, 64, 3, 0)                                                                           \
    X(1, 1, 1, 128, 2, 0)                                                                          \
    X(1, 2, 1, 64, 2, 0)                                                                           \
    X(1, 2, 1, 128, 2, 0)                                                                          \
    X(1, 2, 1, 256, 1, 0)                                                                          \
    X(1, 3, 1, 64, 2, 0)                                                                           \
    X(1, 3, 1, 128, 1, 0)                                                                          \
    X(1, 2, 2, 128, 1, 0)                                                                          \
    X(2, 1, 1, 128, 1, 0)                                                                          \
    X(2, 1, 1, 256, 1, 0)                                                                          \
    X(2, 1, 2, 64, 1, 0)                                                                           \
    X(2, 1, 2, 128, 1, 0)                                                                          \
    X(1, 1, 1, 64, 2, 4)                                                                           \
    X(1, 1, 1, 128, 2, 4)                                                                          \
    X(1, 2, 1, 64, 2, 4)                                                                           \
    X(1, 2, 1, 128, 1, 4)                                                                          \
    X(1, 3, 1, 64, 1, 4)                                                                           \
    X(1, 3, 1, 128, 1, 4)                                                                          \
    X(1, 2, 2, 64, 1, 4)                                                                           \
    X(1, 2, 2, 64, 1, 2)

/* Likewise for the split-K kernels, which share a sum over a cluster. */
#define CVD_IGEMM_SPLIT_TILES(X)                                                                   \
    X(1, 1, 1, 64, 3, 0)                                                                           \
    X(1, 1, 1, 128, 2, 0)                                                                          \
    X(1, 2, 1, 64, 2, 0)                                                                           \
    X(1, 1, 1, 64, 2, 4)                                                                           \
    X(1, 2, 1, 64, 1, 4)                                                                           \
    X(1, 1, 1, 64, 2, 2)

/* And for those that take one tile a block, and store it from the registers. */
#define CVD_IGEMM_DIRECT_TILES(X)                                                                  \
    X(1, 1, 1, 64, 3, 0)                                                                           \
    X(1, 1, 1, 128, 2, 0)                                                                          \
    X(1, 2, 1, 64, 2, 0)                                                                           \
    X(1, 1, 1, 64, 2, 4)

/* And for those in 8 bits, which all take whole tiles. */
#define CVD_IGEMM_QUANT_TILES(X)                                                                   \
    X(1, 1, 1, 64, 3, 0)                                                                           \
    X(1, 2, 1, 128, 1, 0)                                                                          \
    X(1, 2, 1, 256, 1, 0)                                                                          \
    X(1, 3, 1, 128, 1, 0)                                                                          \
    X(2, 1, 1, 256, 1, 0)                                                                          \
    X(2, 1, 2, 64, 1, 0)                                                                           \
    X(2, 1, 2, 128, 1, 0)                                                                          \
    X(1, 2, 1, 64, 1, 4)                                                                           \
    X(1, 3, 1, 128, 1, 4)                                                                          \
    X(1, 2, 2, 64, 1, 2)

/* And for those that multiply in fp16, and quantise in their epilogue. */
#define CVD_IGEMM_QUANTISING_TILES(X)                                                              \
    X(1, 1, 1, 64, 3, 0)                                                                           \
    X(1, 2, 1, 128, 1, 0)                                                                          \
    X(2, 1, 1, 256, 1, 0)

#define CVD_IGEMM_ONE(...) +1 /* NOLINT(bugprone-macro-parentheses): a term of the sum below */

enum {
    CVD_IGEMM_FIRST_QUANT_KERNEL = CVD_IGEMM_TILES(CVD_IGEMM_ONE)
        CVD_IGEMM_SPLIT_TILES(CVD_IGEMM_ONE) CVD_IGEMM_DIRECT_TILES(CVD_IGEMM_ONE),
    CVD_IGEMM_FIRST_QUANTISING_KERNEL =
        CVD_IGEMM_FIRST_QUANT_KERNEL CVD_IGEMM_QUANT_TILES(CVD_IGEMM_ONE),
    CVD_IGEMM_MAX_STAGES = 12,
    CVD_IGEMM_MAX_BUFFERS = 8,
    CVD_IGEMM_MAX_PATCHES = 4,
    CVD_IGEMM_BARRIER_BYTES = 768,
    CVD_IGEMM_MOST_UPCOMING_BYTES = 8 << 20, /* of the next layer's weights that a kernel fetches */
    /* A warp's 32 float4 partial sums, and 32 bytes that keep their readers in different banks. */
    CVD_IGEMM_PIECE_BYTES = 32 * 16 + 32,
};

typedef struct {
    int kernel;   /* place in the lists above, one after another */
    int split;    /* blocks that share one tile's sum: 1, 2, 4 or 8 */
    int stages;   /* steps in flight */
    int patches;  /* in flight; 0 without a halo */
    int buffers;  /* per team, for results on their way out and residuals on their way in; or 0 */
    int resident; /* a block keeps to one column of tiles and loads its weights once */
    int blocks;   /* per multiprocessor */
    /* The next kernel may start at once, not when this one's inputs are there. That hides its
     * launch, but its blocks crowd onto the multiprocessors that happen to be free. */
    int eager;
} cvd_igemm_choice;

typedef struct {
    cvd_igemm_choice choice;
    int tile_rows, tile_columns, teams, slices, threads, grid;
    int pixels, row_tiles, column_tiles;
    int channel_blocks; /* of the first source, through all planes of its filter */
    int plane_blocks;   /* for one of those planes */
    int steps, source_count, source_steps[CVD_MAX_SOURCES];
    int patch_rows, box_rows; /* pixels in a patch, and in one load of the input */
    int prefetch_bytes;       /* each block's slice of the weights */
    /* Shared memory holds the input stages or patches from offset 0, then these. */
    int weights_offset, output_offset, barrier_offset, shared_bytes;
} cvd_igemm_tiling;

/* Why TMA cannot load the GEMM's operands for this main loop; NULL if they can. */
const char *cvd_igemm_gemm_refusal(const cvd_fused_gemm *gemm, const cvd_gpu *gpu,
                                   cvd_igemm_mainloop mainloop);
/* Given the tile and slices, counts the pixels, tiles, steps and patch rows. */
void cvd_igemm_count(cvd_igemm_tiling *tiling, const cvd_fused_gemm *gemm);
/* Each block's share of some weights that the grid fetches into L2. */
int cvd_igemm_slice_bytes(const cvd_igemm_tiling *tiling, int64_t bytes);
/* The room for one band of a tile's results. */
int cvd_igemm_buffer_bytes(const cvd_fused_gemm *gemm, int tile_rows);
/* Sets the grid, and each block's share of the weights to prefetch. */
void cvd_igemm_set_grid(cvd_igemm_tiling *tiling, const cvd_fused_gemm *gemm, int64_t grid);

const char *cvd_igemm_refusal(const cvd_step *step, const cvd_gpu *gpu,
                              cvd_igemm_mainloop mainloop);
size_t cvd_igemm_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_igemm_mainloop mainloop,
                         cvd_config out[CVD_MAX_CONFIGS]);
cvd_igemm_tiling cvd_igemm_make_tiling(const cvd_step *step, const cvd_gpu *gpu,
                                       const cvd_config *config);
double cvd_igemm_estimate_s(const cvd_step *step, const cvd_gpu *gpu,
                            const cvd_igemm_tiling *tiling);

/* With programmatic dependent launch, a kernel starts beside the one before it, and its blocks go
 * where there is most room. If that one left some multiprocessors empty, they get two blocks each
 * and others none, which doubles its time. So every other such launch claims just over half of the
 * shared memory, and adds idle blocks until each multiprocessor has one. `before` is zero if it is
 * not known. */
cvd_footprint cvd_igemm_spread(const cvd_igemm_tiling *tiling, const cvd_gpu *gpu,
                               cvd_footprint before);
