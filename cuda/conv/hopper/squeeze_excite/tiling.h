/* tiling.h: squeeze-and-excite in one kernel,
 *
 *     y = x * second(expand * first(reduce * mean(x) + bias) + bias).
 *
 * A cluster of blocks takes one image, and each block a range of its pixels and a slice of its
 * channels. The reduce GEMM is linear, so a block applies it to its own sums, and the blocks
 * exchange only their parts of the few hidden values. A pack is 16 bytes of channels. */
#pragma once

#include "backend/weights.h"
#include "common/gpu.h"
#include "common/host_device.h"

enum { CVD_EXCITE_MOST_THREADS = 1024, CVD_PORTABLE_CLUSTER = 8 };

/* A bit for each function that may follow a GEMM. */
#define CVD_EXCITE_FUNCTIONS                                                                       \
    (1ULL << CVD_FN_SIGMOID | 1ULL << CVD_FN_HARD_SIGMOID | 1ULL << CVD_FN_SILU |                  \
     1ULL << CVD_FN_HARD_SWISH | 1ULL << CVD_FN_CLIP | 1ULL << CVD_FN_LEAKY_RELU |                 \
     1ULL << CVD_FN_GELU | 1ULL << CVD_FN_TANH)

/* One of the two products, with what follows it. */
typedef struct {
    int node;
    cvd_function function; /* a copy if no map follows */
    cvd_activation before, after;
} cvd_excite_layer;

/* Offsets into a block's shared memory, which starts with its barrier. */
typedef struct {
    int reduce;      /* [pack][reduce_pitch] packs of weights */
    int expand;      /* [channel][expand_pitch] packs of weights */
    int reduce_bias; /* [hidden] floats */
    int expand_bias; /* [channel] floats */
    int row_sums;    /* [four channels of a pack][row][row_pitch] float4 */
    int channels;    /* [channel] floats: the sums, and later the gates */
    int hidden;      /* [hidden] floats: the block's part, and later the values */
    int parts;       /* [block][hidden] floats */
    int kept;        /* [round][thread] packs of the input */
    int end;
} cvd_excite_memory;

typedef struct {
    cvd_dtype type;
    int width; /* of a pack */
    int images, pixels, packs, x_pitch, y_pitch;
    int filters, hidden; /* the reduce GEMM's outputs, and those padded to whole packs */
    cvd_excite_layer reduce, expand;
    cvd_activation activation;
    int reduce_pitch, expand_pitch, row_pitch; /* odd, against bank conflicts */

    int blocks, slices, threads; /* of a cluster; blocks / slices ranges of pixels */
    int block_pixels, block_packs;
    int rows, rounds; /* a block reads `rows` pixels at a time, in so many rounds */
    int kept_rounds;  /* these stay in shared memory, and the others are read twice */
    /* The logarithms of how many lanes share four channels' sums, and one hidden value. */
    int sum_shift, reduce_shift;
    cvd_excite_memory memory;
} cvd_excite_tiling;

const char *cvd_excite_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_excite_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_excite_tiling cvd_excite_make_tiling(const cvd_step *step, const cvd_config *config);

/* As in shared memory, for all channels, so that any slice is one plain copy. The tiling must
 * outlive the packing. */
cvd_packing cvd_pack_excite_reduce(const cvd_excite_tiling *tiling, const float *weights);
cvd_packing cvd_pack_excite_expand(const cvd_excite_tiling *tiling, const float *weights);

/* A block's share of its image, which may be empty. */
typedef struct {
    int first_pixel, pixels, first_pack, packs;
} cvd_excite_share;

CVD_HOST_DEVICE cvd_excite_share cvd_excite_share_of(const cvd_excite_tiling *tiling, int rank)
{
    cvd_excite_share share;
    share.first_pixel = cvd_lesser(rank / tiling->slices * tiling->block_pixels, tiling->pixels);
    share.pixels = cvd_lesser(tiling->pixels - share.first_pixel, tiling->block_pixels);
    share.first_pack = cvd_lesser(rank % tiling->slices * tiling->block_packs, tiling->packs);
    share.packs = cvd_lesser(tiling->packs - share.first_pack, tiling->block_packs);
    return share;
}

/* In how many rounds the thread of this row and pack has a pixel: row, row + rows, ... */
CVD_HOST_DEVICE int cvd_excite_rounds(const cvd_excite_tiling *tiling,
                                      const cvd_excite_share *share, int row, int pack)
{
    if (row >= tiling->rows || pack >= share->packs)
        return 0;
    return (share->pixels - row + tiling->rows - 1) / tiling->rows;
}
