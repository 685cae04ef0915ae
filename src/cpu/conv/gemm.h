/* gemm.h: a convolution as the product of [pixels][R * S * C] and [R * S * C][K], per group.
 * Threads take blocks of pixels by filters, and no sum is shared between them, so the bits do not
 * depend on scheduling. The algorithms built on this differ in where a block's rows come from. */
#pragma once

#include "cpu/conv/panels.h"

/* For the cost model: how much faster a GEMM reads data again than for the first time. */
enum { CVD_GEMM_REREAD_ADVANTAGE = 8 };

typedef struct cvd_gemm cvd_gemm;

typedef struct {
    int64_t pieces;         /* a pixel's row of the matrix comes as this many equal pieces */
    int64_t scratch_floats; /* for each pixel of a block, besides the pointers to its pieces */
    double pixel_s;         /* what gathering one costs */
    /* Sets pointers to the first group's pieces of `count` pixels. Later groups lie after them. */
    void (*gather)(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                   const float **pieces);
} cvd_gemm_source;

typedef cvd_gemm_source cvd_gemm_sourcing(const cvd_conv *conv);

struct cvd_gemm {
    cvd_cpu_layer layer;
    cvd_gemm_source source;
    cvd_panels panels;
    int64_t pixel_blocks, filter_blocks; /* the blocks are as equal as can be */
    int64_t piece_floats;
    int64_t pass_pieces, pass_floats; /* a pass sums so many pieces, or so much of one */
    const float *zeros;               /* a piece of padding, in any group */
    char *workspace;
    size_t slot_bytes; /* each thread's part of it */
};

/* indirect_gemm and im2col_gemm are these four functions, each with its own source of rows. */
const char *cvd_gemm_refusal(const cvd_step *step, cvd_gemm_sourcing *sourcing);
size_t cvd_gemm_configs(const cvd_step *step, const cvd_device *device, cvd_gemm_sourcing *sourcing,
                        cvd_config out[CVD_MAX_CONFIGS]);
cvd_status cvd_gemm_bind(cvd_gemm *gemm, const cvd_step *step, const cvd_config *config,
                         const cvd_binding *binding, cvd_gemm_sourcing *sourcing, cvd_error *err);
cvd_status cvd_gemm_run(const void *state, cvd_stream *stream, cvd_error *err);

/* Copies the taps of a window's row r side by side, with zeros for padding. */
void cvd_gemm_copy_taps(const cvd_conv *conv, const cvd_cpu_window *window, int r, float *to);

/* For a pointwise convolution in a fused step, whose algorithm says where the input rows are. */
double cvd_gemm_pointwise_pixel_s(const cvd_conv *conv, const cvd_kernels *kernels);
cvd_status cvd_gemm_bind_pointwise(cvd_gemm *gemm, const cvd_step *step, int node,
                                   const cvd_binding *binding, cvd_error *err);
void cvd_gemm_pointwise(const cvd_gemm *gemm, const float *x, int64_t pitch, int64_t pixels,
                        const cvd_cpu_epilogue *out);
