/* output.cuh: the last phase, which stores a block's depthwise results or projects them first.
 * Either way it starts with a barrier for the whole block. */
#pragma once

#include "conv/separable/block.cuh"

namespace separable
{

CVD_DEVICE char *output_image(const arguments &a, const cvd_separable_tile &tile)
{
    const cvd_conv &conv = a.tiling.conv;
    return const_cast<char *>(
        patch::image_at<half>(a.d_y, tile.image, conv.p * conv.q, conv.y_pitch));
}

CVD_DEVICE void store_results(char *memory, const arguments &a, const cvd_separable_tile &tile)
{
    const cvd_separable_tiling &tiling = a.tiling;
    const int first_byte = tile.first_group * CVD_GROUP_BYTES;
    const unsigned pitch = 2 * tiling.conv.y_pitch, row_pitch = pitch * tiling.conv.q;
    char *d_slab = output_image(a, tile) + first_byte;
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < CVD_WALKERS * tiling.slab_pieces.value; i += blockDim.x) {
        int walker = i;
        const int byte = cvd_divide_off(&walker, tiling.slab_pieces) * CVD_PIECE_BYTES;
        const cvd_separable_walk walk = cvd_separable_walk_of(&tiling, &tile, walker);
        const int steps = first_byte + byte < 2 * tiling.output_channels ? walk.count : 0;
        char *from = memory + tiling.memory.results + walker * tiling.memory.result_bytes + byte;
        char *d_to = d_slab + (walk.first * pitch + byte);
#pragma unroll 4
        for (int step = 0; step < steps; step++, d_to += row_pitch)
            as<uint4>(d_to) = as<uint4>(from + step * CVD_WALKERS * tiling.memory.result_bytes);
    }
}

/* A warp's share of the projection: 16 filters, for the walkers' results at a few steps. Lane
 * 4g + t sums filters 4t to 4t + 3 of walkers g and g + 8. No other warp of the block needs these
 * weights at the same time, so they go from global memory straight to registers. */
struct projection {
    static constexpr int STEPS = CVD_MAX_PROJECTED_STEPS, AHEAD = 4;

    const uint4 *d_fragments;
    int first_step, steps, filter;
    uint4 fragments[AHEAD];
    float sums[STEPS][2][4];
    cvd_separable_walk walks[2]; /* the share's part of them */
    cvd_pack<uint32_t, 2> residuals[STEPS][2] =
        {}; /* words, as halves would take a register each */

    /* Starts every load that does not need the results. A share beyond the last has no steps. */
    CVD_DEVICE void begin(const arguments &a, const cvd_separable_tile &tile, int share)
    {
        const cvd_separable_tiling &tiling = a.tiling;
        const cvd_conv &conv = tiling.conv;
        const int lane = threadIdx.x % 32, group = cvd_divide_off(&share, tiling.filter_groups);
        first_step = share * tiling.projected_steps;
        steps = min(tiling.projected_steps, tile.steps - first_step);
        if (steps <= 0)
            return;
        filter = group * CVD_GROUP_CHANNELS + lane % 4 * 4;
        d_fragments = reinterpret_cast<const uint4 *>(a.project.d_weights) +
                      group * tiling.groups * 32 + lane;
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            fragments[i] = d_fragments[min(i, tiling.groups - 1) * 32];
        float bias[4];
        cvd_load<float>(bias, a.project.d_bias, filter);
#pragma unroll
        for (int i = 0; i < 8 * STEPS; i++)
            sum(i / 8, i / 4 % 2, i % 4) = bias[i % 4];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const cvd_separable_walk walk = cvd_separable_walk_of(&tiling, &tile, lane / 4 + 8 * h);
            walks[h] = {walk.first + first_step * conv.q,
                        filter < tiling.output_channels ? min(walk.count - first_step, steps) : 0};
        }
        if (conv.residual_pitch)
            visit(patch::image_at<half>(a.d_residual, tile.image, conv.p * conv.q,
                                        conv.residual_pitch),
                  conv.residual_pitch, conv.q, [&](int step, int h, const char *d_from) {
                      if (step < walks[h].count)
                          residuals[step][h] =
                              *reinterpret_cast<const cvd_pack<uint32_t, 2> *>(d_from);
                  });
    }

    /* Gives `action` the address of each of the thread's outputs, whether or not it exists. */
    template <class Action>
    CVD_DEVICE void visit(const char *d_image, int pitch, int width, Action action) const
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const char *d_at = d_image + 2 * (walks[h].first * pitch + filter);
#pragma unroll
            for (int step = 0; step < STEPS; step++, d_at += 2U * pitch * width)
                action(step, h, d_at);
        }
    }

    CVD_DEVICE float &sum(int step, int walker_half, int k)
    {
        return sums[step][k / 2][walker_half * 2 + k % 2];
    }

    CVD_DEVICE void multiply(char *memory, const cvd_separable_tiling &tiling)
    {
        const int lane = threadIdx.x % 32, step_bytes = CVD_WALKERS * tiling.memory.result_bytes;
        const uint32_t results = cvd_shared_address(memory) + tiling.memory.results +
                                 first_step * step_bytes + lane % 16 * tiling.memory.result_bytes +
                                 lane / 16 * CVD_PIECE_BYTES;
#pragma unroll 1
        for (int first = 0; first < tiling.groups; first += AHEAD)
#pragma unroll
            for (int turn = 0; turn < AHEAD; turn++) {
                const int group = first + turn;
                if (group >= tiling.groups)
                    break;
                const uint4 columns = fragments[turn];
#pragma unroll
                for (int i = 0; i < STEPS; i++)
                    if (i < steps) {
                        uint32_t rows[4];
                        cvd_ldmatrix_x4(rows, results + i * step_bytes + group * CVD_GROUP_BYTES);
                        cvd_mma<half>(sums[i][0], rows, columns.x, columns.y);
                        cvd_mma<half>(sums[i][1], rows, columns.z, columns.w);
                    }
                if (group + AHEAD < tiling.groups)
                    fragments[turn] = d_fragments[(group + AHEAD) * 32];
            }
    }

    CVD_DEVICE void finish(char *d_image, const arguments &a)
    {
        const cvd_separable_tiling &tiling = a.tiling;
        const pair_clamp clamp(a.project.epilogue);
        cvd_apply_activation<STEPS * 8>(a.project.epilogue.activation, &sums[0][0][0]);
        if (tiling.conv.residual_pitch) {
#pragma unroll
            for (int i = 0; i < 8 * STEPS; i++) {
                const int step = i / 8, h = i / 4 % 2, k = i % 4;
                const uint32_t bits = residuals[step][h].values[k / 2] >> (k % 2 * 16);
                sum(step, h, k) += __half2float(__ushort_as_half(uint16_t(bits)));
            }
        }
        visit(d_image, tiling.conv.y_pitch, tiling.conv.q, [&](int step, int h, const char *d_to) {
            patch::store_words_if<8>(
                step < walks[h].count, d_to,
                {clamp(sum(step, h, 0), sum(step, h, 1)), clamp(sum(step, h, 2), sum(step, h, 3))});
        });
    }
};

CVD_DEVICE void project_results(char *memory, const arguments &a, const cvd_separable_tile &tile,
                                int warp)
{
#pragma unroll 1
    for (int share = warp;; share += a.tiling.warps) {
        projection own;
        own.begin(a, tile, share);
        if (share == warp)
            __syncthreads();
        if (own.steps <= 0)
            return;
        own.multiply(memory, a.tiling);
        own.finish(output_image(a, tile), a);
        __syncwarp();
    }
}

} // namespace separable
