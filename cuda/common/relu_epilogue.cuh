/* relu_epilogue.cuh: the epilogue of the kernels that fuse only a convolution's own bias, residual
 * and ReLU. The storage type is chosen at run time, so that one instance of a kernel serves all. */
#pragma once

#include "common/element.cuh"

extern "C" {
#include "backend/epilogue.h"
}

struct cvd_relu_epilogue {
    void *d_y;
    const void *d_residual; /* may be null, or d_y */
    const float *d_bias;    /* may be null */
    int y_pitch, residual_pitch;
    cvd_dtype type;
    cvd_activation activation;
};

inline cvd_status cvd_relu_epilogue_bind(cvd_relu_epilogue *out, const cvd_step *step,
                                         const cvd_binding *binding, cvd_error *err)
{
    const cvd_epilogue epilogue = cvd_epilogue_match(step, 0, {});
    const cvd_conv conv = cvd_epilogue_conv(step, 0, &epilogue);
    *out = {.d_y = binding->d_values[epilogue.output],
            .d_residual = conv.residual_pitch ? binding->d_values[epilogue.residual] : nullptr,
            .y_pitch = conv.y_pitch,
            .residual_pitch = conv.residual_pitch,
            .type = cvd_precision_storage(step->precision),
            .activation = conv.activation};
    return cvd_weight_pool_floats(binding->weights, epilogue.bias, conv.k, conv.k, &out->d_bias,
                                  err);
}

/* The value of an fp16 or bf16 element. */
CVD_DEVICE float cvd_widen(uint16_t bits, cvd_dtype type)
{
    return type == CVD_F16 ? float(__ushort_as_half(bits)) : float(__ushort_as_bfloat16(bits));
}

CVD_DEVICE float cvd_load_any(const void *d_base, int64_t index, cvd_dtype type)
{
    return type == CVD_F32 ? static_cast<const float *>(d_base)[index]
                           : cvd_widen(static_cast<const uint16_t *>(d_base)[index], type);
}

CVD_DEVICE void cvd_finish_one(const cvd_relu_epilogue &out, int64_t pixel, int k, float sum)
{
    if (out.d_bias)
        sum += out.d_bias[k];
    if (out.d_residual)
        sum += cvd_load_any(out.d_residual, pixel * out.residual_pitch + k, out.type);
    sum = cvd_activate(sum, out.activation);
    const int64_t index = pixel * out.y_pitch + k;
    if (out.type == CVD_F32)
        static_cast<float *>(out.d_y)[index] = sum;
    else if (out.type == CVD_F16)
        static_cast<half *>(out.d_y)[index] = half(sum);
    else
        static_cast<bfloat *>(out.d_y)[index] = bfloat(sum);
}

/* The pixels first, first + stride, ..., of which only `count` exist. */
struct cvd_pixel_run {
    int64_t first;
    int stride, count;
};

/* Every residual is read before any result is written, as the compiler must assume that they
 * overlap and would otherwise wait for each in turn. */
template <class T, int N>
CVD_DEVICE void cvd_finish_packs(const cvd_relu_epilogue &out, cvd_pixel_run pixels, int k,
                                 const float (&sums)[N][4])
{
    using pack = cvd_pack<T, 4>;
    pack residuals[N] = {};
    if (out.d_residual) {
        const T *from =
            static_cast<const T *>(out.d_residual) + pixels.first * out.residual_pitch + k;
#pragma unroll
        for (int i = 0; i < N; i++, from += int64_t(pixels.stride) * out.residual_pitch)
            if (i < pixels.count)
                residuals[i] = *reinterpret_cast<const pack *>(from);
    }
    float bias[4] = {};
    if (out.d_bias)
        cvd_load<float>(bias, out.d_bias, k);
    T *to = static_cast<T *>(out.d_y) + pixels.first * out.y_pitch + k;
#pragma unroll
    for (int i = 0; i < N; i++, to += int64_t(pixels.stride) * out.y_pitch) {
        pack results;
#pragma unroll
        for (int j = 0; j < 4; j++)
            results.values[j] = T(
                cvd_activate(sums[i][j] + bias[j] + float(residuals[i].values[j]), out.activation));
        if (i < pixels.count)
            *reinterpret_cast<pack *>(to) = results;
    }
}

/* Finishes filters k to k + 3, as far as they lie below k_end, of N pixels. */
template <int N>
CVD_DEVICE void cvd_finish_fours(const cvd_relu_epilogue &out, cvd_pixel_run pixels, int k,
                                 int k_end, const float (&sums)[N][4])
{
    if (k + 4 <= k_end && (k | out.y_pitch | out.residual_pitch) % 4 == 0) {
        if (out.type == CVD_F32)
            cvd_finish_packs<float>(out, pixels, k, sums);
        else if (out.type == CVD_F16)
            cvd_finish_packs<half>(out, pixels, k, sums);
        else
            cvd_finish_packs<bfloat>(out, pixels, k, sums);
        return;
    }
#pragma unroll 1
    for (int e = 0; e < 4 * min(N, pixels.count); e++) {
        float sum = 0; /* selected by comparisons, since indexing would spill the sums */
#pragma unroll
        for (int i = 0; i < 4 * N; i++)
            sum = i == e ? sums[i / 4][i % 4] : sum;
        if (k + e % 4 < k_end)
            cvd_finish_one(out, pixels.first + e / 4 * pixels.stride, k + e % 4, sum);
    }
}
