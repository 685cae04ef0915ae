#include "graph/quantisation/weight_scales.h"

#include <float.h>
#include <math.h>

static const float slack = 1e-5F; /* for the few fp32 roundings that a weight has been through */

static bool are_quants(const float *weights, size_t count, cvd_quantisation quantisation)
{
    const cvd_function rounding = cvd_fake_quantiser(quantisation);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(cvd_function_value(rounding, weights[i], 0) - weights[i]) <=
              slack * fabsf(weights[i])))
            return false;
    return true;
}

/* Tries each code that the largest weight could have. In E4M3 only its three bits of fraction
 * matter, since doubling a code gives a code. */
float cvd_find_weight_scale(const float *weights, size_t count, cvd_dtype type)
{
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(weights[i]));
    largest = largest > 0 ? largest : FLT_EPSILON;
    const bool whole = type != CVD_F8;
    for (int quant = whole ? 128 : 448; quant > (whole ? 0 : 224); quant -= whole ? 1 : 16) {
        const float scale = largest / (float)quant;
        if (isnormal(scale) && are_quants(weights, count, (cvd_quantisation){type, scale}))
            return scale;
    }
    return 0;
}
