/* quantised_epilogue.h: epilogue.h for a step that has 8-bit codes, in the units of the output's
 * elements,
 *
 *     y = round(clamp(curve(sum x gain + bias) x after_curve + residual x residual_gain)),
 *
 * with a gain and a bias for each filter. Without a curve those take in the output's scale too.
 * The output and the residual may each be codes or fp16. */
#pragma once

#include "common/epilogue.h"

typedef struct {
    cvd_dtype output, residual; /* without a residual, both are the output's type */
    float before_curve, after_curve, residual_gain;
    float least, most;
    bool clamps; /* false where the rounding saturates at those anyway */
    bool floors; /* in E4M3: the rounding is to make 0 of a negative number */
    /* Input, residual and output are all unsigned or all E4M3 codes, and there is a ReLU or, in
     * unsigned ones, no activation. No scale changes that, so it may decide what is offered. */
    bool plain;
} cvd_quant_epilogue;

cvd_quant_epilogue cvd_quant_epilogue_of(const cvd_step *step, const cvd_epilogue *epilogue,
                                         cvd_dtype input);

/* Results leave in bands of this many filters, through buffers with a row per pixel. */
enum { CVD_QUANT_BAND = 64 };

CVD_HOST_DEVICE int cvd_quant_row_bytes(cvd_dtype type)
{
    return type == CVD_F16 ? 2 * CVD_QUANT_BAND : CVD_QUANT_BAND;
}

/* For each of a buffer's pixels, how many bytes lie before the residuals. Results overwrite those
 * only if they are as wide; otherwise they would hit another thread's. */
CVD_HOST_DEVICE int cvd_quant_residual_start(const cvd_quant_epilogue *epilogue)
{
    const int bytes = cvd_quant_row_bytes(epilogue->output);
    return bytes == cvd_quant_row_bytes(epilogue->residual) ? 0 : bytes;
}

CVD_HOST_DEVICE int cvd_quant_buffer_bytes(const cvd_quant_epilogue *epilogue, int pixels)
{
    return pixels * (cvd_quant_residual_start(epilogue) + cvd_quant_row_bytes(epilogue->residual));
}
