/* fused_gemm.h: a dense convolution and the nodes around it, seen as one GEMM.
 *
 * Its sum may run over several sources. A concat in front of a 1x1 convolution is one source for
 * each input, and a 1x1 projection that is added as the residual is a second source. The sum is cut
 * into steps of 128 bytes of channels: those of the first source tap by tap, then the others'.
 * With a depth, each tap of a plane has the steps of all the filter's planes.
 * In 8 bits there is no concat, and a projection counts only if it is tied. */
#pragma once

#include "common/epilogue.h"
#include "common/packing.h"

enum { CVD_MAX_SOURCES = 4 };

typedef struct {
    int value;
    cvd_conv conv;     /* as if the source were convolved alone */
    cvd_filter filter; /* which it shares with other sources after a concat */
    int first_channel; /* in that filter */
    int blocks;        /* of 128 bytes of channels */
    int unfolded_taps; /* unless 0, so many taps of each filter row were moved into the channels */
} cvd_source;

typedef struct {
    cvd_source sources[CVD_MAX_SOURCES];
    int source_count;
    const float *projection_bias; /* may be NULL */
    cvd_epilogue epilogue;
    bool quantised; /* its step has 8-bit tensors, so `requant` applies */
    cvd_requantisation requant;
    cvd_quantisation input; /* the first source's type and scale */
    unsigned nodes;         /* a bit for each that it stands for */
    int phases; /* unless 0, filters [channel][phase] become the columns [phase][channel] */
} cvd_fused_gemm;

/* The GEMM that ends in this value; false if there is none. Its sources and residual may be
 * results of other nodes. */
bool cvd_fused_gemm_giving(const cvd_step *step, int value, cvd_fused_gemm *out);

/* False unless the whole step is one GEMM. */
bool cvd_step_fused_gemm(const cvd_step *step, cvd_fused_gemm *out);

int64_t cvd_fused_gemm_steps(const cvd_fused_gemm *gemm);

/* The filters that leave a kernel together: 128 bytes of them, or CVD_QUANT_BAND. */
int cvd_fused_gemm_band(const cvd_fused_gemm *gemm);

/* [step][padded k][128 bytes], swizzled as wgmma reads it, so that any tile is one plain copy.
 * Within each band the rows are permuted so that a thread's accumulators are consecutive channels:
 * row 8j + 2q + e holds filter (band / 4) q + 2j + e. With from_sums the first source's channels
 * are permuted too, for an input that is still in the registers where another GEMM left it: in
 * the same way, or in 8 bits so that place 16j + 4q + e of a band holds channel 16q + 4j + e. The
 * GEMM must outlive the packing. */
cvd_packing cvd_pack_fused_gemm(const cvd_fused_gemm *gemm, bool from_sums);

/* The sum of the biases as floats, padded with zeros to whole tiles. If quantised, a gain and a
 * bias for each filter, in the order of the weights' rows. */
cvd_packing cvd_pack_fused_gemm_bias(const cvd_fused_gemm *gemm);
