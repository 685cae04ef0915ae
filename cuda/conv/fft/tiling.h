/* tiling.h: convolution as a product of spectra. The padded image is cut into overlapping planes
 * of one size (overlap-save), or is one plane. A tile is one such place in one image, with a plane
 * for each channel. */
#pragma once

#include "backend/weights.h"
#include "common/gpu.h"

typedef struct {
    int size;    /* of the transform; even */
    int outputs; /* the first so many of its results are the convolution's */
    int tiles;
} cvd_fft_axis;

typedef struct {
    cvd_conv conv;
    cvd_fft_axis down, across;
    int plane, spectrum; /* real and complex values in each */
    int64_t tiles, slice_tiles;
    /* The workspace holds the planes from offset 0, first the channels' and later the filters'. */
    size_t spectra_offset, products_offset, library_offset, library_bytes;
} cvd_fft_tiling;

const char *cvd_fft_refusal(const cvd_step *step);
size_t cvd_fft_configs(const cvd_step *step, cvd_config out[CVD_MAX_CONFIGS]);
cvd_fft_tiling cvd_fft_make_tiling(const cvd_step *step, const cvd_config *config);

/* [filter][its group's channel][down.size][across.size / 2 + 1] complex floats. They are
 * conjugated, as a layer correlates, and divided by the plane's size, as cuFFT's inverse is not.
 * The tiling must outlive the packing. */
cvd_packing cvd_pack_spectra(const cvd_fft_tiling *tiling, const float *weights);
