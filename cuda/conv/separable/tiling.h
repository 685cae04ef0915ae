/* tiling.h: a depthwise convolution with a 1x1 expansion before it, a 1x1 projection after
 * it, or both, in one kernel.
 *
 * A block takes a tile of outputs, and a warp takes its channels 16 at a time, a group. The warp
 * expands the patch under the tile into planes of its own, and filters those into the block's
 * results. The block then projects the results, or stores them.
 *
 * The 16 rows of a product are walkers: pixels side by side, in one or more bands of the tile, that
 * go down their band a row at a step. */
#pragma once

#include "common/epilogue.h"
#include "common/packing.h"
#include "conv/grouped/patch_tiling.h"

enum {
    CVD_GROUP_CHANNELS = 16,
    CVD_GROUP_BYTES = 2 * CVD_GROUP_CHANNELS, /* of a pixel */
    CVD_WALKERS = 16,
    CVD_FRAGMENT_BYTES = CVD_GROUP_CHANNELS * CVD_GROUP_BYTES, /* 16 x 16 weights */
    CVD_GROUP_BIAS_BYTES = 4 * CVD_GROUP_CHANNELS,
    CVD_SEPARABLE_MAX_WARPS = 12,
    CVD_SEPARABLE_MAX_SLOTS = 4095, /* so that an offset into a plane takes 16 bits */
    CVD_MAX_PROJECTED_STEPS = 4,    /* whose results a warp projects at once */
    CVD_NO_NODE = -1,
};

/* What a kernel is compiled to keep within: the most for 20 warps, and for 12. */
#define CVD_SEPARABLE_REGISTERS(size) ((size) == 3 ? 96 : 168)

/* A group's depthwise weights: for each of 8 channels, a word per tap, in whole pieces. */
#define CVD_TAP_WORDS(size) (((size) * (size) + 3) / 4 * 4)
#define CVD_TAP_BYTES(size) (8 * 4 * CVD_TAP_WORDS(size))

typedef struct {
    int node; /* CVD_NO_NODE if the step has no such convolution */
    cvd_epilogue epilogue;
} cvd_separable_part;

/* Offsets into shared memory, which starts with the input, and the sizes that go with them. */
typedef struct {
    int pixel_bytes;            /* of the input */
    int places;                 /* for each of its pixels, an offset into a plane */
    int results, result_bytes;  /* [step][walker], and the size of each */
    int first_warp, warp_bytes; /* two biases, taps, the expansion's fragments, and two planes */
    int planes, plane_bytes;    /* counted from the warp's start; a piece per slot, and a spare */
    int total;
} cvd_separable_memory;

typedef struct {
    cvd_conv conv; /* the depthwise one, with the pitches of the step's inputs and output */
    int input_channels, output_channels;
    int groups, slab_groups; /* in all, and per block */
    int depth;               /* groups of input channels to expand; 0 without an expansion */
    int across_bits;         /* a band has 1 << this many walkers */
    int band_rows, tile_rows, tile_columns, patch_rows, patch_columns;
    int warps, projected_steps;
    cvd_divisor slabs, column_tiles, row_tiles;
    cvd_divisor input_pieces, slab_pieces, filter_groups;
    cvd_separable_memory memory;
    int64_t blocks;
    /* Last, since only the host reads them, and each cache line of arguments costs a kernel a miss.
     */
    cvd_separable_part expand, depthwise, project;
} cvd_separable_tiling;

/* The rows or the columns of a tile. */
typedef struct {
    int first, count;     /* outputs, all of which exist */
    int corner;           /* the input at which the patch starts */
    int first_held, held; /* the part of the patch that the block copies */
} cvd_separable_span;

typedef struct {
    int image, first_group, groups;
    cvd_separable_span rows, columns;
    int steps;
} cvd_separable_tile;

/* Padding is added after the expansion, so only the part inside the image is expanded. */
CVD_HOST_DEVICE void cvd_separable_hold(cvd_separable_span *span, int patch, int extent,
                                        bool expands)
{
    span->first_held = expands && span->corner < 0 ? -span->corner : 0;
    const int end = expands ? cvd_lesser(patch, extent - span->corner) : patch;
    span->held = end > span->first_held ? end - span->first_held : 0;
}

CVD_HOST_DEVICE cvd_separable_tile cvd_separable_tile_at(const cvd_separable_tiling *tiling,
                                                         int block)
{
    const cvd_conv *conv = &tiling->conv;
    cvd_separable_tile tile;
    tile.first_group = cvd_divide_off(&block, tiling->slabs) * tiling->slab_groups;
    tile.columns.first = cvd_divide_off(&block, tiling->column_tiles) * tiling->tile_columns;
    tile.rows.first = cvd_divide_off(&block, tiling->row_tiles) * tiling->tile_rows;
    tile.image = block;
    tile.groups = cvd_lesser(tiling->slab_groups, tiling->groups - tile.first_group);
    tile.rows.count = cvd_lesser(tiling->tile_rows, conv->p - tile.rows.first);
    tile.columns.count = cvd_lesser(tiling->tile_columns, conv->q - tile.columns.first);
    tile.rows.corner = tile.rows.first * conv->stride_h - conv->pad_top;
    tile.columns.corner = tile.columns.first * conv->stride_w - conv->pad_left;
    cvd_separable_hold(&tile.rows, tiling->patch_rows, conv->h, tiling->depth > 0);
    cvd_separable_hold(&tile.columns, tiling->patch_columns, conv->w, tiling->depth > 0);
    tile.steps = cvd_lesser(tiling->band_rows, tile.rows.count);
    return tile;
}

/* Where a column lies in a row of shared memory. At stride 2 the even ones come first, so that
 * neighbouring walkers read neighbouring slots. */
CVD_HOST_DEVICE int cvd_separable_place(int column, int width, int stride)
{
    return stride == 1 ? column : (column & 1) * ((width + 1) >> 1) + (column >> 1);
}

/* A walker's outputs: one below another, from this index in their image on. */
typedef struct {
    unsigned first;
    int count; /* zero or less if it has none */
} cvd_separable_walk;

CVD_HOST_DEVICE cvd_separable_walk cvd_separable_walk_of(const cvd_separable_tiling *tiling,
                                                         const cvd_separable_tile *tile, int walker)
{
    const int row = (walker >> tiling->across_bits) * tiling->band_rows;
    const int column = walker & ((1 << tiling->across_bits) - 1);
    const cvd_separable_walk walk = {
        (unsigned)(tile->rows.first + row) * (unsigned)tiling->conv.q +
            (unsigned)(tile->columns.first + column),
        column < tile->columns.count ? cvd_lesser(tiling->band_rows, tile->rows.count - row) : 0};
    return walk;
}

const char *cvd_separable_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_separable_configs(const cvd_step *step, const cvd_gpu *gpu,
                             cvd_config out[CVD_MAX_CONFIGS]);
cvd_separable_tiling cvd_separable_make_tiling(const cvd_step *step, const cvd_config *config);
int cvd_separable_shared_limit(const cvd_gpu *gpu); /* bytes per block */
double cvd_separable_estimate_s(const cvd_separable_tiling *tiling, const cvd_step *step,
                                const cvd_gpu *gpu);

/* [16 filters][16 channels][lane][half][piece][4 bytes]: the B fragments of two products. For an
 * expansion, filter 8 half + i is in column i. For a projection, filter 4t + 2 half + e is in
 * column 2t + e, so that a thread's sums are four neighbouring channels. */
cvd_packing cvd_pack_expansion(const cvd_filter *filter);
cvd_packing cvd_pack_projection(const cvd_filter *filter);

/* [group][channel % 8][CVD_TAP_WORDS][channel / 8]. */
cvd_packing cvd_pack_group_taps(const cvd_filter *filter);
