/* patch_tiling.h: the tiling that the depthwise and grouped kernels share. A block copies the patch
 * of input under one tile of outputs and one slab of channels into shared memory, and works there.
 *
 * Outputs that lie a dilation apart read inputs that lie a dilation apart. So a tile takes every
 * dilation-th pixel, as does its patch, and inside a block no filter is dilated. */
#pragma once

#include "common/divisor.h"
#include "common/gpu.h"
#include "common/host_device.h"

enum {
    CVD_PIECE_BYTES = 16, /* the channels that are copied at once */
    CVD_PATCH_MAX_THREADS = 256,
    CVD_PATCH_MAX_FILTER = 31,
};

typedef struct {
    int tile, patch; /* output and input pixels per block */
    cvd_divisor dilation;
    cvd_divisor phases, tiles; /* interleaved sets of outputs, and the tiles of each */
} cvd_patch_axis;

/* What a kernel asks for. */
typedef struct {
    int rows, columns; /* of a tile */
    int taps;          /* the filter's width with any zeros that pad it */
    int slabs, pieces; /* per pixel; pieces of one slab */
    int pixel_bytes;   /* in shared memory */
    int weight_bytes;  /* in shared memory, before the patch */
    int threads;
} cvd_patch_request;

typedef struct {
    cvd_conv conv;
    cvd_patch_axis rows, columns;
    cvd_divisor slabs, pieces;
    cvd_divisor copiers; /* threads that copy one row of the patch */
    int rows_at_once;    /* that a block copies */
    int threads;
    int pixel_bytes, row_bytes, weight_bytes, shared_bytes;
    int64_t blocks;
} cvd_patch_tiling;

/* The step's convolution, with the pitches of its epilogue. */
cvd_conv cvd_patch_conv(const cvd_step *step);

/* What no kernel of this kind can do, or NULL. */
const char *cvd_patch_refusal(const cvd_step *step);
const char *cvd_patch_depthwise_refusal(const cvd_step *step); /* also of all but depthwise steps */

int cvd_piece_channels(const cvd_step *step);
int cvd_patch_shared_limit(const cvd_gpu *gpu); /* bytes per block */
cvd_patch_tiling cvd_patch_make_tiling(const cvd_conv *conv, const cvd_patch_request *request);

/* The size of equal tiles, multiples of `unit` and at most `most` units, that cover one phase. */
int cvd_patch_even_tile(int outputs, int dilation, int unit, int most);

/* One warp's work after the copy, and its threads' registers. */
typedef struct {
    double instructions, shared_cycles;
    int registers;
    bool streams; /* it starts on the patch's first row, without waiting for the rest */
} cvd_patch_work;

/* Keeps the best few configurations with small, middling and large blocks, as estimates say too
 * little about which of those wins. */
enum { CVD_PATCH_BLOCK_SIZES = 3 };
typedef struct {
    const cvd_step *step;
    const cvd_gpu *gpu;
    cvd_config_list best[CVD_PATCH_BLOCK_SIZES];
} cvd_patch_search;

cvd_patch_search cvd_patch_search_start(const cvd_step *step, const cvd_gpu *gpu,
                                        cvd_config out[CVD_MAX_CONFIGS]);

/* Moves the configurations to the start of `out`, and counts them. */
size_t cvd_patch_search_end(const cvd_patch_search *search);

/* Which of a configuration's numbers is the least shared memory to launch it with. */
enum { CVD_PATCH_CLAIMED_BYTES = 7 };

/* Gives the configuration its estimate. Drops one that the card cannot launch, and a repeat. */
void cvd_patch_offer(cvd_patch_search *search, cvd_config config, const cvd_patch_tiling *tiling,
                     cvd_patch_work work);
