/* half.h: IEEE binary16, bfloat16 and fp8 in portable C. */
#pragma once

#include "base/everywhere.h"

#include <stdint.h>
#include <string.h>

typedef uint16_t cvd_half;

CVD_EVERYWHERE float cvd_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

CVD_EVERYWHERE uint32_t cvd_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

CVD_EVERYWHERE float cvd_half_to_float(cvd_half half)
{
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
#else
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00) /* infinity or NaN */
        return cvd_float_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) /* subnormal: a count of 2^-24 */
        return cvd_float_from_bits(sign | cvd_float_bits((float)magnitude * 0x1p-24F));
    return cvd_float_from_bits(sign | ((magnitude << 13) + ((127U - 15) << 23)));
#endif
}

/* Rounds to nearest, ties to even. */
CVD_EVERYWHERE cvd_half cvd_half_from_float(float value)
{
    const uint32_t bits = cvd_float_bits(value), magnitude = bits & 0x7fffffff;
    const uint32_t sign = bits >> 16 & 0x8000;
    if (magnitude >= 0x47800000) /* 65536 and up, or NaN */
        return (cvd_half)(sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (magnitude < 0x38800000) /* subnormal: floats near 0.5 are 2^-24 apart, so the sum rounds */
        return (cvd_half)(sign | (cvd_float_bits(cvd_float_from_bits(magnitude) + 0.5F) & 0x7ff));
    const uint32_t rebased = magnitude - ((127U - 15) << 23);
    return (cvd_half)(sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13);
}

CVD_EVERYWHERE float cvd_bfloat_to_float(uint16_t bfloat)
{
    return cvd_float_from_bits((uint32_t)bfloat << 16);
}

/* Rounds to nearest, ties to even. */
CVD_EVERYWHERE uint16_t cvd_bfloat_from_float(float value)
{
    const uint32_t bits = cvd_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000) /* rounding could turn a NaN into infinity */
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* E4M3 has no infinity, and one NaN of each sign. Its other bits are those of a half 256 times
 * less. */
CVD_EVERYWHERE float cvd_e4m3_to_float(uint8_t bits)
{
    const unsigned sign = (bits & 0x80U) << 8, magnitude = bits & 0x7fU;
    return 256 *
           cvd_half_to_float((cvd_half)(sign | (magnitude == 0x7f ? 0x7e00 : magnitude << 7)));
}

/* Rounds to nearest, ties to even, and saturates at 448. */
CVD_EVERYWHERE uint8_t cvd_e4m3_from_float(float value)
{
    const uint32_t bits = cvd_float_bits(value), magnitude = bits & 0x7fffffff;
    const uint32_t sign = bits >> 24 & 0x80;
    if (magnitude >= 0x43e00000) /* 448 and up, or NaN */
        return (uint8_t)(sign | (magnitude > 0x7f800000 ? 0x7f : 0x7e));
    if (magnitude < 0x3c800000) /* subnormal: floats near 2^14 are 2^-9 apart */
        return (uint8_t)(sign | (cvd_float_bits(cvd_float_from_bits(magnitude) + 0x1p14F) & 0xf));
    const uint32_t rebased = magnitude - ((127U - 7) << 23);
    return (uint8_t)(sign | (rebased + 0x7ffff + (rebased >> 20 & 1)) >> 20);
}
