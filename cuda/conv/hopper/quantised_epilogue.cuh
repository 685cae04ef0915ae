/* quantised_epilogue.cuh: the epilogue of a GEMM with 8-bit tensors (cvd_requantisation), 64
 * filters at a time. */
#pragma once

#include "conv/hopper/igemm/epilogue.cuh"

namespace hopper
{

/* As cvd_quantise_as<CVD_F8>, after a ReLU. */
CVD_DEVICE uint32_t quantise_e4m3_relu(const float *values)
{
    uint16_t pairs[2];
#pragma unroll
    for (int i = 0; i < 2; i++)
        asm("cvt.rn.satfinite.relu.e4m3x2.f32 %0, %2, %1;"
            : "=h"(pairs[i])
            : "f"(values[2 * i]), "f"(values[2 * i + 1]));
    return pairs[0] | uint32_t(pairs[1]) << 16;
}

/* A thread's share of a band: a run of 16 channels in two rows of each slab. In 8 bits a run is 16
 * bytes and rows lie 64 bytes apart, so eight lanes cover all banks without a swizzle. In fp16 the
 * layout is igemm_band's. The code branches on each type once for all of the runs. */
template <class Tile>
struct quant_band {
    static constexpr int RUNS = 2 * Tile::SLABS, RUN = Tile::RUN;

    /* An 8-bit GEMM stays with integers or with E4M3. An fp16 one may write either. */
    static CVD_DEVICE bool is_integer(cvd_dtype type)
    {
        using T = typename Tile::T;
        return sizeof(T) == 1 ? std::is_integral_v<T> : type != CVD_F8;
    }

    float values[RUNS][RUN];
    uint4 pieces[RUNS]; /* the results, if they are in 8 bits */

    static CVD_DEVICE uint4 *quant_place(uint8_t *buffer, int warpgroup, int run)
    {
        const int row =
            (warpgroup * Tile::SLABS + run / 2) * 64 + threadIdx.x / 32 % 4 * 16 + run % 2 * 8;
        return reinterpret_cast<uint4 *>(buffer + row * CVD_QUANT_BAND) + threadIdx.x % 32;
    }

    static CVD_DEVICE uint4 *half_place(uint8_t *buffer, int warpgroup, int run, int part)
    {
        return igemm_band<Tile>::place(buffer, warpgroup, 2 * run + part);
    }

    /* The gains and biases of the run's first two channels; the next two's are 4 further on.
     * `filter` is the tile's first. */
    static CVD_DEVICE const float4 *terms_of(const igemm_args &a, int filter, int band)
    {
        return reinterpret_cast<const float4 *>(a.d_bias + 2 * filter) + band * CVD_QUANT_BAND / 2 +
               threadIdx.x % 4;
    }

    CVD_DEVICE void scale(const igemm_args &a, const typename Tile::sums_type &sums, int filter,
                          int band)
    {
        const float4 *d_terms = terms_of(a, filter, band);
#pragma unroll
        for (int i = 0; i < RUN; i += 2) {
            const float4 terms = __ldg(d_terms + 2 * i);
#pragma unroll
            for (int run = 0; run < RUNS; run++) {
                const auto *pair = &sums[run / 2][Tile::sum_index(band, run % 2, i)];
                values[run][i] = fmaf(float(pair[0]), terms.x, terms.y);
                values[run][i + 1] = fmaf(float(pair[1]), terms.z, terms.w);
            }
        }
        if (__builtin_expect(a.epilogue.activation.kind != CVD_FAST_NONE, 0)) {
            cvd_apply_activation<RUNS * RUN>(a.epilogue.activation, values[0]);
            for_each([&](float &value) { value *= a.requant.after_activation; });
        }
    }

    template <class Action>
    CVD_DEVICE void for_each(Action action)
    {
#pragma unroll
        for (int i = 0; i < RUNS * RUN; i++)
            action(values[i / RUN][i % RUN]);
    }

    /* fetch(run, to) gives that run's residual. */
    template <class Fetch>
    CVD_DEVICE void add_runs(float gain, Fetch fetch)
    {
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            float residual[RUN];
            fetch(run, residual);
#pragma unroll
            for (int i = 0; i < RUN; i++)
                values[run][i] = fmaf(residual[i], gain, values[run][i]);
        }
    }

    CVD_DEVICE void add_residual(const cvd_requantisation &requant, uint8_t *buffer, int warpgroup)
    {
        const cvd_dtype type = requant.residual;
        buffer += cvd_quant_residual_start(&requant) * Tile::ROWS;
        const auto add_quantised = [&](auto unpack) {
            add_runs(requant.residual_gain, [&](int run, float *to) {
                const uint4 piece = *quant_place(buffer, warpgroup, run);
                const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
                for (int i = 0; i < 4; i++)
                    unpack(words[i], to + 4 * i);
            });
        };
        if (type == CVD_F16)
            add_runs(requant.residual_gain, [&](int run, float *to) {
                auto *parts = reinterpret_cast<float(*)[RUN / 2]>(to);
                cvd_load<half>(parts[0], half_place(buffer, warpgroup, run, 0), 0);
                cvd_load<half>(parts[1], half_place(buffer, warpgroup, run, 1), 0);
            });
        else if (is_integer(type))
            add_quantised(
                [&](uint32_t word, float *to) { cvd_unpack_int8(type == CVD_I8, word, to); });
        else
            add_quantised([](uint32_t word, float *to) { cvd_unpack_e4m3(word, to); });
    }

    CVD_DEVICE void clamp(const cvd_requantisation &requant)
    {
        using word = cvd_word<float>;
        const uint32_t least = __float_as_uint(requant.least), most = __float_as_uint(requant.most);
        if (__builtin_expect(requant.clamps, 0))
            for_each([&](float &value) {
                value = __uint_as_float(word::min(word::max(__float_as_uint(value), least), most));
            });
    }

    template <uint32_t (*QUANTISE)(const float *)>
    CVD_DEVICE void quantise_with()
    {
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            const float *from = values[run];
            pieces[run] = {QUANTISE(from), QUANTISE(from + 4), QUANTISE(from + 8),
                           QUANTISE(from + 12)};
        }
    }

    /* Fills the pieces. */
    CVD_DEVICE void quantise(const cvd_requantisation &requant)
    {
        if (is_integer(requant.output)) {
            if (requant.output == CVD_U8)
                quantise_with<cvd_quantise_as<CVD_U8>>();
            else
                quantise_with<cvd_quantise_as<CVD_I8>>();
        } else if (requant.e4m3_relu) {
            quantise_with<quantise_e4m3_relu>();
        } else {
            quantise_with<cvd_quantise_as<CVD_F8>>();
        }
    }

    /* Follows scale. It reads the residual from the buffer, and leaves the results there for
     * TMA. */
    CVD_DEVICE void finish(const igemm_args &a, uint8_t *buffer, int warpgroup)
    {
        if (a.d_residual)
            add_residual(a.requant, buffer, warpgroup);
        clamp(a.requant);
        if (a.requant.output == CVD_F16) {
#pragma unroll
            for (int i = 0; i < 2 * RUNS; i++) {
                const float *from = &values[i / 2][i % 2 * RUN / 2];
                *half_place(buffer, warpgroup, i / 2, i % 2) = {
                    cvd_word<half>::round(from), cvd_word<half>::round(from + 2),
                    cvd_word<half>::round(from + 4), cvd_word<half>::round(from + 6)};
            }
        } else {
            quantise(a.requant);
#pragma unroll
            for (int run = 0; run < RUNS; run++)
                *quant_place(buffer, warpgroup, run) = pieces[run];
        }
        fence_async_proxy();
        __syncwarp();
    }
};

} // namespace hopper
