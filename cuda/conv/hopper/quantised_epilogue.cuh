/* quantised_epilogue.cuh: from a warpgroup's sums to the results of a coded product
 * (common/epilogue.h), 64 filters at a time. */
#pragma once

#include "conv/hopper/igemm/epilogue.cuh"

namespace hopper
{

/* As cvd_encode_as<CVD_F8>, after a ReLU. */
CVD_INLINE uint32_t encode_floored_e4m3(const float *values)
{
    uint16_t pairs[2];
#pragma unroll
    for (int i = 0; i < 2; i++)
        asm("cvt.rn.satfinite.relu.e4m3x2.f32 %0, %2, %1;"
            : "=h"(pairs[i])
            : "f"(values[2 * i]), "f"(values[2 * i + 1]));
    return pairs[0] | uint32_t(pairs[1]) << 16;
}

/* A thread's share of a band: a run of 16 channels in two rows of each slab. In codes a run is one
 * piece of 16 bytes and rows lie 64 bytes apart, so eight lanes cover all banks with no swizzle. In
 * fp16 it is laid out as igemm_band's. Each choice of type is made once for all of the runs. */
template <class Tile>
struct quant_band {
    static constexpr int RUNS = 2 * Tile::SLABS, RUN = Tile::RUN;

    /* A product of codes ends in its own kind of codes. One in fp16 may end in either. */
    static CVD_INLINE bool is_whole(cvd_dtype type)
    {
        using T = typename Tile::T;
        return sizeof(T) == 1 ? std::is_integral_v<T> : type != CVD_F8;
    }

    float values[RUNS][RUN];
    uint4 pieces[RUNS]; /* the results, if they are codes */

    static CVD_INLINE uint4 *quant_place(uint8_t *buffer, int warpgroup, int run)
    {
        const int row =
            (warpgroup * Tile::SLABS + run / 2) * 64 + threadIdx.x / 32 % 4 * 16 + run % 2 * 8;
        return reinterpret_cast<uint4 *>(buffer + row * CVD_QUANT_BAND) + threadIdx.x % 32;
    }

    static CVD_INLINE uint4 *half_place(uint8_t *buffer, int warpgroup, int run, int part)
    {
        return igemm_band<Tile>::place(buffer, warpgroup, 2 * run + part);
    }

    /* The gains and biases of the run's first two channels; the next two's are 4 further on.
     * `filter` is the tile's first. */
    static CVD_INLINE const float4 *terms_of(const igemm_args &a, int filter, int band)
    {
        return reinterpret_cast<const float4 *>(a.d_bias + 2 * filter) + band * CVD_QUANT_BAND / 2 +
               threadIdx.x % 4;
    }

    CVD_INLINE void scale(const igemm_args &a, const typename Tile::sums_type &sums, int filter,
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
    CVD_INLINE void for_each(Action action)
    {
#pragma unroll
        for (int i = 0; i < RUNS * RUN; i++)
            action(values[i / RUN][i % RUN]);
    }

    /* fetch(run, to) gives that run's residual. */
    template <class Fetch>
    CVD_INLINE void add_runs(float gain, Fetch fetch)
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

    CVD_INLINE void add_residual(const cvd_requantisation &requant, uint8_t *buffer, int warpgroup)
    {
        const cvd_dtype type = requant.residual;
        buffer += cvd_quant_residual_start(&requant) * Tile::ROWS;
        const auto add_quants = [&](auto decode) {
            add_runs(requant.residual_gain, [&](int run, float *to) {
                const uint4 piece = *quant_place(buffer, warpgroup, run);
                const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
                for (int i = 0; i < 4; i++)
                    decode(words[i], to + 4 * i);
            });
        };
        if (type == CVD_F16)
            add_runs(requant.residual_gain, [&](int run, float *to) {
                auto *parts = reinterpret_cast<float(*)[RUN / 2]>(to);
                cvd_load<half>(parts[0], half_place(buffer, warpgroup, run, 0), 0);
                cvd_load<half>(parts[1], half_place(buffer, warpgroup, run, 1), 0);
            });
        else if (is_whole(type))
            add_quants(
                [&](uint32_t word, float *to) { cvd_decode_whole(type == CVD_I8, word, to); });
        else
            add_quants([](uint32_t word, float *to) { cvd_decode_e4m3(word, to); });
    }

    CVD_INLINE void clamp(const cvd_requantisation &requant)
    {
        const uint32_t least = __float_as_uint(requant.least), most = __float_as_uint(requant.most);
        if (__builtin_expect(requant.clamps, 0))
            for_each([&](float &value) {
                using bits = word<float>;
                value = __uint_as_float(
                    bits::smaller(bits::larger(__float_as_uint(value), least), most));
            });
    }

    template <uint32_t (*ENCODE)(const float *)>
    CVD_INLINE void encode_with()
    {
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            const float *from = values[run];
            pieces[run] = {ENCODE(from), ENCODE(from + 4), ENCODE(from + 8), ENCODE(from + 12)};
        }
    }

    /* Fills the pieces. */
    CVD_INLINE void encode(const cvd_requantisation &requant)
    {
        if (is_whole(requant.output)) {
            if (requant.output == CVD_U8)
                encode_with<cvd_encode_as<CVD_U8>>();
            else
                encode_with<cvd_encode_as<CVD_I8>>();
        } else if (requant.e4m3_relu) {
            encode_with<encode_floored_e4m3>();
        } else {
            encode_with<cvd_encode_as<CVD_F8>>();
        }
    }

    /* After scale. The residual waits in the buffer, and the results are left there for the copy
     * engine. */
    CVD_INLINE void finish(const igemm_args &a, uint8_t *buffer, int warpgroup)
    {
        if (a.d_residual)
            add_residual(a.requant, buffer, warpgroup);
        clamp(a.requant);
        if (a.requant.output == CVD_F16) {
#pragma unroll
            for (int i = 0; i < 2 * RUNS; i++) {
                const float *from = &values[i / 2][i % 2 * RUN / 2];
                *half_place(buffer, warpgroup, i / 2,
                            i % 2) = {word<half>::round(from), word<half>::round(from + 2),
                                      word<half>::round(from + 4), word<half>::round(from + 6)};
            }
        } else {
            encode(a.requant);
#pragma unroll
            for (int run = 0; run < RUNS; run++)
                *quant_place(buffer, warpgroup, run) = pieces[run];
        }
        publish_shared_stores();
        __syncwarp();
    }
};

} // namespace hopper
