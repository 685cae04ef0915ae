/* transforms.h: the one-dimensional transforms of Winograd's minimal filtering.
 * Four points are 0, 1, -1 and infinity. Six are 0, +-3/4, +-3/2 and infinity, which in fp32 err a
 * third as much as the usual 0, +-1, +-2, and whose powers are still exact.
 * Each works in place on values that lie `stride` floats apart. */
#pragma once

#include "common/host_device.h"

#include <stddef.h>

#define CVD_WINOGRAD_NEAR 0.75F
#define CVD_WINOGRAD_FAR 1.5F

/* Value i becomes the inputs' product with the polynomial whose roots are all the other points. */
CVD_HOST_DEVICE void cvd_winograd_input(float *d, ptrdiff_t stride, int points)
{
    const float d0 = d[0], d1 = d[stride], d2 = d[2 * stride], d3 = d[3 * stride];
    if (points == 4) {
        d[0] = d2 - d0;
        d[stride] = d2 + d1;
        d[2 * stride] = d2 - d1;
        d[3 * stride] = d3 - d1;
        return;
    }
    const float d4 = d[4 * stride], d5 = d[5 * stride];
    const float a = CVD_WINOGRAD_NEAR, b = CVD_WINOGRAD_FAR, aa = a * a, bb = b * b;
    d[0] = aa * bb * d0 + (d4 - (aa + bb) * d2);
    d[stride] = (d4 - bb * d2) + a * (d3 - bb * d1);
    d[2 * stride] = (d4 - bb * d2) - a * (d3 - bb * d1);
    d[3 * stride] = (d4 - aa * d2) + b * (d3 - aa * d1);
    d[4 * stride] = (d4 - aa * d2) - b * (d3 - aa * d1);
    d[5 * stride] = aa * bb * d1 + (d5 - (aa + bb) * d3);
}

/* Value i, for i below outputs, becomes the sum of the products times their points' i-th powers. */
CVD_HOST_DEVICE void cvd_winograd_output(float *m, ptrdiff_t stride, int points, int outputs)
{
    const float near_sum = m[stride] + m[2 * stride], near_gap = m[stride] - m[2 * stride];
    if (points == 4) {
        m[0] += near_sum;
        m[stride] = near_gap + m[3 * stride];
        return;
    }
    const float far_sum = m[3 * stride] + m[4 * stride], far_gap = m[3 * stride] - m[4 * stride];
    const float a = CVD_WINOGRAD_NEAR, b = CVD_WINOGRAD_FAR;
    m[0] += near_sum + far_sum;
    m[stride] = a * near_gap + b * far_gap;
    m[2 * stride] = a * a * near_sum + b * b * far_sum;
    m[3 * stride] = a * a * a * near_gap + b * b * b * far_gap;
    m[(outputs - 1) * stride] += m[5 * stride];
}
