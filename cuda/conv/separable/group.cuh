/* group.cuh: a warp's work on one group of channels: the expansion and the depthwise
 * filter, both on tensor cores. */
#pragma once

#include "conv/separable/block.cuh"

namespace separable
{

CVD_DEVICE void copy_sums(float (&to)[2][4], const float (&from)[2][4])
{
#pragma unroll
    for (int i = 0; i < 8; i++)
        to[i / 4][i % 4] = from[i / 4][i % 4];
}

template <int SIZE>
struct expansion {
    const cvd_separable_tiling &tiling;
    const cvd_fast_activation &activation;
    char *memory, *own;
    pair_clamp clamp;

    /* RUNS times 16 pixels, from the input into the planes. */
    template <int RUNS>
    CVD_DEVICE void expand_from(int first, const float (&bias)[2][4]) const
    {
        const int lane = threadIdx.x % 32, pixel = first + lane % 16;
        const int run_bytes = 16 * tiling.memory.pixel_bytes;
        uint32_t inputs = cvd_shared_address(memory) + pixel * tiling.memory.pixel_bytes +
                          lane / 16 * CVD_PIECE_BYTES;
        const uint4 *fragment = &as<uint4>(own + TAPS + CVD_TAP_BYTES(SIZE)) + lane;
        float sums[RUNS][2][4];
        uint32_t places[RUNS];
        const auto add_group = [&](bool starts) {
            const uint4 columns = *fragment;
            uint32_t rows[RUNS][4];
#pragma unroll
            for (int i = 0; i < RUNS; i++)
                cvd_ldmatrix_x4(rows[i], inputs + i * run_bytes);
#pragma unroll
            for (int i = 0; i < RUNS; i++) {
                if (starts)
                    copy_sums(sums[i], bias);
                cvd_mma<half>(sums[i][0], rows[i], columns.x, columns.y);
                cvd_mma<half>(sums[i][1], rows[i], columns.z, columns.w);
            }
            fragment += 32;
            inputs += CVD_GROUP_BYTES;
        };
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            places[i] = (&as<uint16_t>(memory + tiling.memory.places))[pixel + 16 * i];
        add_group(true);
#pragma unroll 1
        for (int rest = tiling.depth - 1; rest > 0; rest--)
            add_group(false);
        cvd_apply_activation<RUNS * 8>(activation, &sums[0][0][0]);
        const uint32_t plane =
            cvd_shared_address(own) + tiling.memory.planes + lane / 16 * tiling.memory.plane_bytes;
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            clamp.store(plane + places[i], sums[i]);
    }

    CVD_DEVICE void expand(int pixels) const
    {
        float bias[2][4];
        load_bias(bias, own + EXPAND_BIAS);
        int first = 0;
#pragma unroll 1
        for (; first + 48 < pixels; first += 64)
            expand_from<4>(first, bias);
        if (first + 16 < pixels) {
            expand_from<2>(first, bias);
            first += 32;
        }
        if (first < pixels)
            expand_from<1>(first, bias);
    }
};

/* Where the depthwise filter finds a group: in the warp's planes, or in the input itself. */
struct source {
    uint32_t address;
    int slot_bytes, half_bytes; /* to the next pixel, and to the group's second 8 channels */
};

/* A tap's weights for 8 channels form a diagonal matrix, and one mma takes two taps. Seven eighths
 * of it multiply by zero, yet it is quicker than the fp32 pipes and needs no conversions. */
template <int SIZE, int STRIDE>
struct diagonal_filter {
    static constexpr int STAGES = (SIZE + STRIDE - 1) / STRIDE, PAIRS = SIZE / 2;

    /* The walkers' inputs under one row of the filter. */
    struct line {
        uint32_t pairs[PAIRS][2][4]; /* of taps, for each half of the group */
        uint32_t last[4];            /* the odd tap, for both halves */
    };

    uint32_t taps[2][SIZE * SIZE];
    float bias[2][4];
    float sums[STAGES][2][4] = {}; /* stage i has had (i + 1) * STRIDE rows of the filter */

    /* Lane 4g + t has rows 2t and 2t + 1 of column g, of which only row g is not zero. */
    CVD_DEVICE explicit diagonal_filter(char *own)
    {
        constexpr int WORDS = CVD_TAP_WORDS(SIZE);
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        const uint32_t selectors[] = {t != g / 2 ? 0x4444U
                                      : g % 2    ? 0x1044U
                                                 : 0x4410U,
                                      t != g / 2 ? 0x4444U
                                      : g % 2    ? 0x3244U
                                                 : 0x4432U};
        load_bias(bias, own + DEPTHWISE_BIAS);
#pragma unroll
        for (int first = 0; first < WORDS; first += 4) {
            const auto words = as<cvd_pack<uint32_t, 4>>(own + TAPS + (g * WORDS + first) * 4);
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (first + i / 2 < SIZE * SIZE)
                    taps[i % 2][first + i / 2] =
                        __byte_perm(words.values[i / 2], 0, selectors[i % 2]);
        }
    }

    /* Moves a row of outputs into this stage from the one before. */
    CVD_DEVICE void advance(int stage, const line (&lines)[STRIDE])
    {
        if (stage > 0)
            copy_sums(sums[stage], sums[stage - 1]);
        else
            copy_sums(sums[0], bias);
#pragma unroll
        for (int row = 0; row < STRIDE; row++) {
            const int first = (stage * STRIDE + row) * SIZE;
            if (first >= SIZE * SIZE)
                break;
            const line &x = lines[row];
#pragma unroll
            for (int i = 0; i < 2 * PAIRS; i++) {
                const int h = i % 2, tap = first + i / 2 * 2;
                cvd_mma<half>(sums[stage][h], x.pairs[i / 2][h], taps[h][tap], taps[h][tap + 1]);
            }
#pragma unroll
            for (int h = 0; h < 2; h++)
                cvd_mma_k8<half>(sums[stage][h], x.last[2 * h], x.last[2 * h + 1],
                                 taps[h][first + SIZE - 1]);
        }
    }

    /* Walks down the bands, and writes the group's results from the shared address `to` on.
     * Walkers beyond the tile's last column repeat it. */
    CVD_DEVICE void walk(const cvd_separable_tiling &tiling, const source &from, int steps,
                         uint32_t to, const cvd_fast_activation &activation,
                         const pair_clamp &clamp)
    {
        const int walker = threadIdx.x % 16, second = threadIdx.x / 16 % 2;
        const int row_bytes = tiling.patch_columns * from.slot_bytes;
        const int pair_bytes = 2 / STRIDE * from.slot_bytes;
        const int column = min(walker & ((1 << tiling.across_bits) - 1), tiling.tile_columns - 1);
        const int to_pair =
            cvd_separable_place(second, tiling.patch_columns, STRIDE) * from.slot_bytes;
        const int to_last = PAIRS * pair_bytes + second * from.half_bytes;
        uint32_t top = from.address + column * from.slot_bytes +
                       (walker >> tiling.across_bits) * tiling.band_rows * STRIDE * row_bytes;
        to += walker * tiling.memory.result_bytes + second * CVD_PIECE_BYTES;
#pragma unroll 1
        for (int step = 0; step < steps + STAGES - 1; step++, top += STRIDE * row_bytes) {
            line lines[STRIDE];
#pragma unroll
            for (int row = 0; row < STRIDE; row++) {
                /* The last step has no use for its second row, which is beyond the patch. */
                const uint32_t start = top + (step < steps + STAGES - 2 ? row * row_bytes : 0);
#pragma unroll
                for (int i = 0; i < 2 * PAIRS; i++)
                    cvd_ldmatrix_x4(lines[row].pairs[i / 2][i % 2],
                                    start + to_pair + i / 2 * pair_bytes + i % 2 * from.half_bytes);
                cvd_ldmatrix_x4(lines[row].last, start + to_last);
            }
#pragma unroll
            for (int stage = STAGES - 1; stage >= 0; stage--)
                if (unsigned(step - stage) < unsigned(steps))
                    advance(stage, lines);
            if (step >= STAGES - 1) {
                cvd_apply_activation<8>(activation, &sums[STAGES - 1][0][0]);
                clamp.store(to, sums[STAGES - 1]);
                to += CVD_WALKERS * tiling.memory.result_bytes;
            }
        }
    }
};

} // namespace separable
