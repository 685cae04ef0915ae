/* tiling.h: tiles of the Hopper stem, a convolution of up to four channels with or without a max
 * pool after it. A lone convolution is treated as one with a 1x1 pool. */
#pragma once

#include "common/epilogue.h"
#include "common/gpu.h"

enum {
    CVD_STEM_FILTERS = 64,    /* per block */
    CVD_STEM_CELL_BYTES = 16, /* two 16-bit pixels of four channels, or one of floats */
    CVD_STEM_SPARE_CELLS = 6, /* that the last column's taps reach */
    CVD_STEM_NARROW = 64,     /* the compiled tile widths, in convolution pixels */
    CVD_STEM_WIDE = 112,
};

/* Bytes per pixel of a row of results; the 16 spare ones keep pixels in different banks. */
#define CVD_STEM_LINE_PITCH(element_bytes) (CVD_STEM_FILTERS * (element_bytes) + 16)

/* How a filter meets the patch. Each form is compiled apart. */
typedef struct {
    int rows, slices; /* the filter is padded to rows x 4 slices taps */
    /* 2 where up to 32 filters would leave half of each product idle: that half then sums the next
     * row of outputs, and `conv` below then describes such pairs of rows. */
    int twins;
    /* 2 at strides beyond 2, where no column's cell holds another's third and fourth taps: those
     * then have a line of cells of their own. */
    int lines;
} cvd_stem_form;

typedef struct {
    cvd_conv conv, pool;
    cvd_epilogue epilogue; /* with the pool's ReLU and output */
    cvd_stem_form form;
    int output_rows;             /* of an image */
    int width;                   /* CVD_STEM_NARROW or CVD_STEM_WIDE */
    int tile_rows, tile_columns; /* pooled pixels per block */
    int row_tiles, column_tiles, filter_tiles;
    int grid;
    int patch_offset, shared_bytes; /* one row of results, then the input patch */
} cvd_stem_tiling;

const char *cvd_stem_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_stem_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS]);
cvd_stem_tiling cvd_stem_make_tiling(const cvd_step *step, const cvd_config *config);
