/* epilogue.cuh: the epilogue in floats, one band (128 bytes of channels) at a time. */
#pragma once

#include "common/word.cuh"
#include "conv/hopper/igemm/tile.cuh"

namespace hopper
{

template <class Tile>
CVD_DEVICE void activate_sums(const cvd_epilogue_args &epilogue, typename Tile::sums_type &sums)
{
    if (__builtin_expect(epilogue.activation.kind != CVD_FAST_NONE, 0))
        cvd_apply_activation<Tile::SLABS * Tile::COLUMNS / 2>(epilogue.activation, sums[0]);
}

/* A thread's share of a band, as pieces of 16 bytes. Its run in a row is two neighbouring pieces,
 * so that with the swizzle eight lanes cover all banks. */
template <class Tile>
struct igemm_band {
    using T = typename Tile::T;
    static constexpr int PIECES = 4 * Tile::SLABS, PIECE = Tile::RUN / 2;

    uint4 pieces[PIECES]; /* [slab][lower row][half of the run] */

    static CVD_DEVICE uint4 *place(uint8_t *buffer, int warpgroup, int i)
    {
        const int lane = threadIdx.x % 32;
        const int row = (warpgroup * Tile::SLABS + i / 4) * 64 + threadIdx.x / 32 % 4 * 16 +
                        i / 2 % 2 * 8 + lane / 4;
        return reinterpret_cast<uint4 *>(buffer + row * CVD_TILE_ROW_BYTES) +
               ((lane % 4 * 2 + i % 2) ^ lane / 4);
    }

    /* With RESIDUAL, it reads the residual from the buffer, or from `pieces` if there is no
     * buffer. */
    template <bool RESIDUAL>
    CVD_DEVICE void round(const typename Tile::sums_type &sums, int band,
                          const cvd_word_clamp<T> &clamp, uint8_t *buffer = nullptr,
                          int warpgroup = 0)
    {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            float values[PIECE];
            if constexpr (RESIDUAL) {
                const uint4 residual = buffer ? *place(buffer, warpgroup, i) : pieces[i];
                cvd_pack<T, PIECE> elements;
                memcpy(&elements, &residual, sizeof elements);
                cvd_load<T>(values, &elements, 0);
            }
#pragma unroll
            for (int j = 0; j < PIECE; j++) {
                const float sum = sums[i / 4][Tile::sum_index(band, i / 2 % 2, i % 2 * PIECE + j)];
                values[j] = RESIDUAL ? values[j] + sum : sum;
            }
            constexpr int WORD = cvd_word<T>::COUNT;
            pieces[i] = {clamp(values), clamp(values + WORD), clamp(values + 2 * WORD),
                         clamp(values + 3 * WORD)};
            if (buffer)
                *place(buffer, warpgroup, i) = pieces[i];
        }
    }

    /* Leaves the results in the buffer too, ready for a TMA store. */
    CVD_DEVICE void finish(const typename Tile::sums_type &sums, int band,
                           const cvd_word_clamp<T> &clamp, uint8_t *buffer, int warpgroup,
                           bool residual)
    {
        __builtin_assume(buffer != nullptr);
        if (residual)
            round<true>(sums, band, clamp, buffer, warpgroup);
        else
            round<false>(sums, band, clamp, buffer, warpgroup);
        fence_async_proxy();
        __syncwarp();
    }

    /* 32 bytes of the results as the next GEMM's A fragment, in the order of `from_sums`. */
    CVD_DEVICE uint4 fragment(int slice) const
    {
        static_assert(Tile::SLABS == 1 && sizeof(T) == 2);
        const uint4 &upper = pieces[slice / 2], &lower = pieces[2 + slice / 2];
        return slice % 2 ? uint4{upper.z, lower.z, upper.w, lower.w}
                         : uint4{upper.x, lower.x, upper.y, lower.y};
    }
};

} // namespace hopper
