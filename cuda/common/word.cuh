/* word.cuh: rounding, maximum and minimum on 32-bit words, which hold one float or two 16-bit
 * values as they lie in memory. Unlike fmaxf and fminf, these keep NaN. */
#pragma once

#include "common/activation.cuh"

#include <type_traits>

template <class T>
struct cvd_word {
    static constexpr int COUNT = 4 / sizeof(T);
    static constexpr bool IS_HALF = std::is_same_v<T, half>;
    /* Minus infinity in every element. */
    static constexpr uint32_t LOWEST = COUNT == 1 ? 0xff800000 : IS_HALF ? 0xfc00fc00 : 0xff80ff80;

    /* Rounds the next COUNT values. */
    static CVD_DEVICE uint32_t round(const float *values)
    {
        uint32_t bits;
        if constexpr (COUNT == 1) {
            bits = __float_as_uint(values[0]);
        } else if constexpr (IS_HALF) {
            const half2 pair = __floats2half2_rn(values[0], values[1]);
            memcpy(&bits, &pair, sizeof bits);
        } else {
            const __nv_bfloat162 pair = __floats2bfloat162_rn(values[0], values[1]);
            memcpy(&bits, &pair, sizeof bits);
        }
        return bits;
    }

#define CVD_WORD_ASM(instruction)                                                                  \
    if constexpr (COUNT == 1)                                                                      \
        asm(instruction ".f32 %0, %0, %1;" : "+r"(a) : "r"(b));                                    \
    else if constexpr (IS_HALF)                                                                    \
        asm(instruction ".f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                  \
    else                                                                                           \
        asm(instruction ".bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b))

    static CVD_DEVICE uint32_t max(uint32_t a, uint32_t b)
    {
#if __CUDA_ARCH__ >= 800
        CVD_WORD_ASM("max.NaN");
#else
        cvd_pack<T, COUNT> x, y;
        memcpy(&x, &a, sizeof a);
        memcpy(&y, &b, sizeof b);
        for (int i = 0; i < COUNT; i++)
            if (float(y.values[i]) > float(x.values[i]) || isnan(float(y.values[i])))
                x.values[i] = y.values[i];
        memcpy(&a, &x, sizeof a);
#endif
        return a;
    }

    static CVD_DEVICE uint4 max(uint4 a, uint4 b)
    {
        return {max(a.x, b.x), max(a.y, b.y), max(a.z, b.z), max(a.w, b.w)};
    }

    /* Needs compute capability 8.0. */
    static CVD_DEVICE uint32_t min(uint32_t a, uint32_t b)
    {
        CVD_WORD_ASM("min.NaN");
        return a;
    }

#undef CVD_WORD_ASM
};

/* These two hold one float to a bound that is not NaN. They do not go through cvd_word, whose
 * integer operands make the depthwise kernels spill registers. */
CVD_DEVICE float cvd_at_least(float value, float bound)
{
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
    return value;
#else
    return value < bound ? bound : value;
#endif
}

CVD_DEVICE float cvd_at_most(float value, float bound)
{
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
    return value;
#else
    return value > bound ? bound : value;
#endif
}

/* An epilogue's clamp. Rounding is monotonic, so the clamp can follow it and take whole words. */
template <class T>
struct cvd_word_clamp {
    uint32_t least, most;

    CVD_DEVICE explicit cvd_word_clamp(const cvd_epilogue_args &epilogue)
    {
        const float bounds[] = {epilogue.least, epilogue.least, epilogue.most, epilogue.most};
        least = cvd_word<T>::round(bounds);
        most = cvd_word<T>::round(bounds + 2);
    }
    /* Rounds and clamps the next word of values. */
    CVD_DEVICE uint32_t operator()(const float *values) const
    {
        return cvd_word<T>::min(cvd_word<T>::max(cvd_word<T>::round(values), least), most);
    }
};
