/* rounding.cuh: results in their storage type, one 32-bit word at a time. */
#pragma once

#include "common/activation.cuh"
#include "conv/hopper/tma.cuh"

namespace hopper
{

/* round gives the next COUNT values as they lie in memory. larger and smaller work place by place
 * and keep NaN. LOWEST is minus infinity in every place. */
template <class T>
struct word;

template <>
struct word<half> {
    static constexpr int COUNT = 2;
    static constexpr uint32_t LOWEST = 0xfc00fc00;

    static CVD_INLINE uint32_t round(const float *values)
    {
        uint32_t bits;
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(values[0]), "f"(values[1]));
        return bits;
    }
    static CVD_INLINE uint32_t larger(uint32_t a, uint32_t b)
    {
        asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }
    static CVD_INLINE uint32_t smaller(uint32_t a, uint32_t b)
    {
        asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }
};

template <>
struct word<bfloat> {
    static constexpr int COUNT = 2;
    static constexpr uint32_t LOWEST = 0xff80ff80;

    static CVD_INLINE uint32_t round(const float *values)
    {
        uint32_t bits;
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(values[0]), "f"(values[1]));
        return bits;
    }
    static CVD_INLINE uint32_t larger(uint32_t a, uint32_t b)
    {
        asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }
    static CVD_INLINE uint32_t smaller(uint32_t a, uint32_t b)
    {
        asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }
};

template <>
struct word<float> {
    static constexpr int COUNT = 1;
    static constexpr uint32_t LOWEST = 0xff800000;

    static CVD_INLINE uint32_t round(const float *values)
    {
        return __float_as_uint(values[0]);
    }
    static CVD_INLINE uint32_t larger(uint32_t a, uint32_t b)
    {
        asm("max.NaN.f32 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }
    static CVD_INLINE uint32_t smaller(uint32_t a, uint32_t b)
    {
        asm("min.NaN.f32 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }
};

/* An epilogue's clamp. Rounding keeps order, so it may come after that, on whole words. */
template <class T>
struct word_clamp {
    uint32_t least, most;

    CVD_INLINE explicit word_clamp(const cvd_epilogue_args &epilogue)
    {
        const float bounds[] = {epilogue.least, epilogue.least, epilogue.most, epilogue.most};
        least = word<T>::round(bounds);
        most = word<T>::round(bounds + 2);
    }
    /* The next COUNT values, rounded and clamped. */
    CVD_INLINE uint32_t operator()(const float *values) const
    {
        return word<T>::smaller(word<T>::larger(word<T>::round(values), least), most);
    }
};

} // namespace hopper
