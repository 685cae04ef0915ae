/* quantised_relu_epilogue.cuh: the fast path of quantised_epilogue.cuh for
 * cvd_requantisation.relu_only, with the same bits. Having no branches, it can finish four channels
 * at a time, and so needs few registers. */
#pragma once

#include "conv/hopper/quantised_epilogue.cuh"

namespace hopper
{

template <class Tile>
struct quant_relu_band {
    using layout = quant_band<Tile>;
    static constexpr int RUNS = layout::RUNS, WORDS = Tile::RUN / 4;
    static constexpr bool INTEGER = std::is_same_v<typename Tile::T, uint8_t>;
    static constexpr bool POSSIBLE = INTEGER || std::is_same_v<typename Tile::T, e4m3>;

    uint32_t words[RUNS][WORDS]; /* the quantised residual, and then the results */

    /* `filter` is the tile's first. */
    template <bool RESIDUAL>
    CVD_DEVICE void quantise(const igemm_args &a, const typename Tile::sums_type &sums, int filter,
                             int band)
    {
        const float4 *d_terms = layout::terms_of(a, filter, band);
#pragma unroll
        for (int word = 0; word < WORDS; word++) {
            const float4 terms[] = {__ldg(d_terms + 8 * word), __ldg(d_terms + 8 * word + 4)};
#pragma unroll
            for (int run = 0; run < RUNS; run++) {
                float values[4], residual[4];
                if constexpr (RESIDUAL && INTEGER)
                    cvd_unpack_int8(false, words[run][word], residual);
                else if constexpr (RESIDUAL)
                    cvd_unpack_e4m3(words[run][word], residual);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const float sum = sums[run / 2][Tile::sum_index(band, run % 2, 4 * word + i)];
                    const float4 &pair = terms[i / 2];
                    values[i] = i % 2 ? fmaf(sum, pair.z, pair.w) : fmaf(sum, pair.x, pair.y);
                    if constexpr (RESIDUAL)
                        values[i] = fmaf(residual[i], a.requant.residual_gain, values[i]);
                }
                words[run][word] =
                    INTEGER ? cvd_quantise_as<CVD_U8>(values) : quantise_e4m3_relu(values);
            }
        }
    }

    /* Reads any residual from the buffer, and leaves the results there for TMA. */
    CVD_DEVICE void finish(const igemm_args &a, const typename Tile::sums_type &sums, int filter,
                           int band, uint8_t *buffer, int warpgroup)
    {
        if (a.d_residual) {
#pragma unroll
            for (int run = 0; run < RUNS; run++) {
                const uint4 piece = *layout::quant_place(buffer, warpgroup, run);
                memcpy(words[run], &piece, sizeof piece);
            }
            quantise<true>(a, sums, filter, band);
        } else {
            quantise<false>(a, sums, filter, band);
        }
#pragma unroll
        for (int run = 0; run < RUNS; run++)
            *layout::quant_place(buffer, warpgroup, run) = {words[run][0], words[run][1],
                                                            words[run][2], words[run][3]};
        fence_async_proxy();
        __syncwarp();
    }

    /* 32 of the results as the next GEMM's A fragment, in the order of `from_sums`. */
    CVD_DEVICE uint4 fragment(int slice) const
    {
        static_assert(Tile::SLABS == 1);
        return {words[0][2 * slice], words[1][2 * slice], words[0][2 * slice + 1],
                words[1][2 * slice + 1]};
    }
};

} // namespace hopper
