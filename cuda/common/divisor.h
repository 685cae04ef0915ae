/* divisor.h: division by a number known when a launch is bound, as a multiplication and a shift. */
#pragma once

#include "common/host_device.h"

#include <stdint.h>

/* For 0 <= n < 2^31, n / value is the high word of 2n * multiplier, shifted right. */
typedef struct {
    int value, shift;
    uint32_t multiplier;
} cvd_divisor;

/* For a positive value. */
static inline cvd_divisor cvd_divisor_make(int value)
{
    cvd_divisor divisor = {value, 0, 0};
    while (INT64_C(1) << divisor.shift < value)
        divisor.shift++;
    divisor.multiplier = (uint32_t)(((INT64_C(1) << (31 + divisor.shift)) + value - 1) / value);
    return divisor;
}

CVD_HOST_DEVICE int cvd_divide(unsigned n, cvd_divisor divisor)
{
    const uint32_t twice = 2 * n;
    return (int)((uint32_t)((uint64_t)twice * divisor.multiplier >> 32) >> divisor.shift);
}

/* Returns *index % divisor and leaves *index / divisor. */
CVD_HOST_DEVICE int cvd_divide_off(int *index, cvd_divisor divisor)
{
    const int whole = *index;
    *index = cvd_divide((unsigned)whole, divisor);
    return whole - *index * divisor.value;
}
