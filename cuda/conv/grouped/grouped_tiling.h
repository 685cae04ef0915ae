/* grouped_tiling.h: narrow groups as small matrix products. Filters are taken 16 at a time, a
 * bundle, with all the channels that any of them reads. Where a bundle holds several groups, its
 * matrix is block-diagonal. */
#pragma once

#include "common/packing.h"
#include "conv/grouped/patch_tiling.h"

enum {
    CVD_BUNDLE_FILTERS = 16,
    CVD_SLICE_PIECES = 2, /* the channels of one product */
    CVD_SLICE_WEIGHT_BYTES = CVD_BUNDLE_FILTERS * CVD_SLICE_PIECES * CVD_PIECE_BYTES,
    CVD_GROUPED_MAX_WIDTH = 128,
    CVD_GROUPED_MAX_BUNDLES = 4, /* per block */
};

typedef struct {
    int filters, group_channels;
    cvd_divisor group_filters, piece_channels;
} cvd_groups;

/* The channels that a bundle reads. */
typedef struct {
    int first_piece, slices;
} cvd_bundle;

CVD_HOST_DEVICE cvd_bundle cvd_bundle_at(cvd_groups groups, int index)
{
    const int first = index * CVD_BUNDLE_FILTERS, next = first + CVD_BUNDLE_FILTERS;
    const int last = (next < groups.filters ? next : groups.filters) - 1;
    const int first_channel =
        cvd_divide((unsigned)first, groups.group_filters) * groups.group_channels;
    const int end_channel =
        (cvd_divide((unsigned)last, groups.group_filters) + 1) * groups.group_channels;
    const int first_piece = cvd_divide((unsigned)first_channel, groups.piece_channels);
    const int last_piece = cvd_divide((unsigned)end_channel - 1, groups.piece_channels);
    const cvd_bundle bundle = {first_piece, (last_piece - first_piece) / CVD_SLICE_PIECES + 1};
    return bundle;
}

typedef struct {
    cvd_patch_tiling patch;
    cvd_groups groups;
    int bundles;         /* per block: a power of two. A warp keeps to one. */
    int slices;          /* the most that a bundle has */
    int warp_pixels;     /* that a warp sums at once: 32 or 64 */
    cvd_divisor columns; /* of a tile */
    bool tensor_cores;
} cvd_grouped_tiling;

const char *cvd_grouped_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_grouped_configs(const cvd_step *step, const cvd_gpu *gpu,
                           cvd_config out[CVD_MAX_CONFIGS]);
cvd_grouped_tiling cvd_grouped_make_tiling(const cvd_step *step, const cvd_gpu *gpu,
                                           const cvd_config *config);

typedef struct {
    cvd_filter filter; /* first, as a packing's context is the filter's address */
    cvd_groups groups;
    bool tensor_cores;
} cvd_grouped_filter;

/* [bundle][slice][tap][512 bytes]. For tensor cores those are [lane][half][piece][4 bytes], the B
 * fragments of two products, with filter 4t + 2 half + e in column 2t + e, so that a thread's sums
 * are four neighbouring channels. Otherwise they are [piece][filter % 4][filter / 4][16 bytes].
 * Empty bundles follow, up to a multiple of CVD_GROUPED_MAX_BUNDLES. */
cvd_packing cvd_pack_bundles(const cvd_grouped_filter *grouped);
