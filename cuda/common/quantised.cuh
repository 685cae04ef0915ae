/* quantised.cuh: converts between floats and int8, uint8 or E4M3, four elements to a word. */
#pragma once

#include "common/element.cuh"

#include <cuda_fp8.h>

using e4m3 = __nv_fp8_e4m3;

/* Rounds to nearest, ties to even, and saturates. An integer takes NaN as 0. */
template <cvd_dtype TYPE>
CVD_DEVICE uint32_t cvd_quantise_as(const float *values)
{
    if constexpr (TYPE == CVD_F8)
        return __nv_fp8x4_e4m3(float4{values[0], values[1], values[2], values[3]}).__x;
    uint32_t word = 0;
#pragma unroll
    for (int i = 2; i >= 0; i -= 2) { /* each shifts the word up by two bytes */
        const int low = __float2int_rn(values[i]), high = __float2int_rn(values[i + 1]);
        if (TYPE == CVD_U8)
            asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
        else
            asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    }
    return word;
}

CVD_DEVICE uint32_t cvd_quantise_word(cvd_dtype type, const float *values)
{
    return type == CVD_F8   ? cvd_quantise_as<CVD_F8>(values)
           : type == CVD_U8 ? cvd_quantise_as<CVD_U8>(values)
                            : cvd_quantise_as<CVD_I8>(values);
}

/* Placing a byte in the low bits of the float 2^23 is quicker than a conversion instruction. */
CVD_DEVICE void cvd_unpack_int8(bool is_signed, uint32_t word, float *values)
{
    word ^= is_signed ? 0x80808080 : 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] = __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + i)) -
                    (is_signed ? 0x1p23F + 128 : 0x1p23F);
}

CVD_DEVICE void cvd_unpack_e4m3(uint32_t word, float *values)
{
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const half2 pair = __nv_cvt_fp8x2_to_halfraw2(uint16_t(word >> 8 * i), __NV_E4M3);
        values[i] = __low2float(pair);
        values[i + 1] = __high2float(pair);
    }
}

/* A tensor in fp16 or 8 bits, whose type is known only at run time. N is 1 or 8. */
struct cvd_quantised_tensor {
    void *d_data; /* may be null */
    cvd_dtype type;
    float scale, inverse_scale;
    int pitch;

    static cvd_quantised_tensor of(const cvd_step *step, const cvd_binding *binding, int value)
    {
        const cvd_view &view = step->values[value].view;
        return {binding->d_values[value], view.type, view.scale, 1 / view.scale,
                int(view.strides[CVD_W])};
    }

    /* The elements as they are, without the scale. */
    template <int N>
    CVD_DEVICE void load_elements(float (&to)[N], int64_t pixel, int channel) const
    {
        const int64_t index = pixel * pitch + channel;
        if (type == CVD_F16)
            return cvd_load<half>(to, d_data, index);
        const uint8_t *d_from = static_cast<const uint8_t *>(d_data) + index;
        const uint2 words = N == 1 ? uint2{*d_from, 0} : *reinterpret_cast<const uint2 *>(d_from);
        float elements[8];
        if (type == CVD_F8) {
            cvd_unpack_e4m3(words.x, elements);
            cvd_unpack_e4m3(words.y, elements + 4);
        } else {
            cvd_unpack_int8(type == CVD_I8, words.x, elements);
            cvd_unpack_int8(type == CVD_I8, words.y, elements + 4);
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            to[i] = elements[i];
    }

    template <int N>
    CVD_DEVICE void load(float (&to)[N], int64_t pixel, int channel) const
    {
        load_elements(to, pixel, channel);
#pragma unroll
        for (float &value : to)
            value *= scale;
    }

    template <int N>
    CVD_DEVICE void store(const float (&from)[N], int64_t pixel, int channel,
                          cvd_activation activation) const
    {
        const int64_t index = pixel * pitch + channel;
        if (type == CVD_F16)
            return cvd_store<half>(d_data, index, from, activation);
        float elements[8] = {};
#pragma unroll
        for (int i = 0; i < N; i++)
            elements[i] = cvd_activate(from[i], activation) * inverse_scale;
        uint8_t *d_to = static_cast<uint8_t *>(d_data) + index;
        if (N == 1)
            *d_to = uint8_t(cvd_quantise_word(type, elements));
        else
            *reinterpret_cast<uint2 *>(d_to) = {cvd_quantise_word(type, elements),
                                                cvd_quantise_word(type, elements + 4)};
    }
};
