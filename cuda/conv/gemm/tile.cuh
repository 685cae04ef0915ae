/* tile.cuh: one block of a portable implicit GEMM, around a core that does a warp's arithmetic.
 * Reads    d_x [N][H][W][pitch], or volumes if DEEP, and d_weights as tiling.h arranges them.
 * Writes   the output; with split-K, block `part` writes pixel i at part * pixels + i.
 * Blocks   [part][group][row tile][column tile].
 * Shared   STAGES of input rows and weight panels, then the rows' corners. The epilogue reuses
 *          the stages to transpose the sums, so that every core's stores are coalesced.
 *
 * A core has the constants used below; multiply(rows, panels), which adds one step to its sums;
 * and spill(slab, to, pitch), which writes rows 16 * slab onwards of its sums as floats. */
#pragma once

#include "conv/gemm/gather.cuh"

enum { CVD_GEMM_SLAB_ROWS = 16 };

template <class Core, int WARPS_ACROSS, bool DEEP>
class cvd_gemm_tile
{
  public:
    CVD_DEVICE cvd_gemm_tile(const cvd_gemm_args &args, uint8_t *shared_memory)
        : a(args), shared(shared_memory)
    {
        const cvd_gemm_tiling &tiling = a.tiling;
        int64_t block = blockIdx.x;
        first_filter = cvd_divmod(&block, tiling.column_tiles) * COLUMNS;
        first_pixel = cvd_divmod(&block, tiling.row_tiles) * ROWS;
        group = cvd_divmod(&block, tiling.problem.conv.groups);
        part = int(block);
    }

    CVD_DEVICE void run()
    {
        Core core = {};
        mainloop(core);
        __syncthreads();
        epilogue(core);
    }

  private:
    static constexpr int ROWS = Core::ROWS * CVD_GEMM_WARPS / WARPS_ACROSS;
    static constexpr int COLUMNS = Core::COLUMNS * WARPS_ACROSS;
    static constexpr int STAGES = Core::STAGES;
    static constexpr int INPUT_BYTES = ROWS * CVD_GEMM_ROW_BYTES;
    static constexpr int STAGE_BYTES = INPUT_BYTES + COLUMNS * CVD_GEMM_STEP_BYTES;
    static constexpr int SLAB_PITCH = Core::COLUMNS + Core::SLAB_PADDING;
    static_assert(CVD_GEMM_WARPS * CVD_GEMM_SLAB_ROWS * SLAB_PITCH * 4 <= STAGES * STAGE_BYTES,
                  "the slabs fit in the stages");

    static CVD_DEVICE int warp_row()
    {
        return threadIdx.x / 32 / WARPS_ACROSS * Core::ROWS;
    }

    static CVD_DEVICE int warp_column()
    {
        return threadIdx.x / 32 % WARPS_ACROSS * Core::COLUMNS;
    }

    /* Starts to copy a step's panels, and moves *d_from on to the next step's. */
    CVD_DEVICE void fetch_weights(uint8_t *stage, const uint8_t **d_from) const
    {
        static_assert(CVD_GEMM_PANEL_BYTES == 16 * CVD_GEMM_THREADS, "a copy each per panel");
#pragma unroll
        for (int at = 0; at < COLUMNS * CVD_GEMM_STEP_BYTES; at += CVD_GEMM_PANEL_BYTES)
            cvd_cp_async_16(stage + INPUT_BYTES + threadIdx.x * 16 + at, *d_from + at);
        *d_from += int64_t(a.tiling.panels) * CVD_GEMM_PANEL_BYTES;
    }

    /* Prefetches the residual, so that it is in L2 when the epilogue starts. */
    CVD_DEVICE void prefetch_residual() const
    {
        const int64_t pixel = first_pixel + int(threadIdx.x);
        if (!a.epilogue.d_residual || threadIdx.x >= ROWS || pixel >= a.tiling.pixels)
            return;
        const int size = a.epilogue.type == CVD_F32 ? 4 : 2;
        const uint8_t *d_row =
            static_cast<const uint8_t *>(a.epilogue.d_residual) +
            (pixel * a.epilogue.residual_pitch + group * a.tiling.filters + first_filter) * size;
#pragma unroll 1
        for (int at = 0; at < min(COLUMNS, a.tiling.filters - first_filter) * size; at += 128)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(d_row + at));
    }

    CVD_DEVICE void mainloop(Core &core) const
    {
        const cvd_gemm_tiling &tiling = a.tiling;
        const int share = tiling.steps / tiling.choice.split,
                  extra = tiling.steps % tiling.choice.split;
        const int first_step = part * share + min(part, extra), steps = share + (part < extra);
        cvd_gather<ROWS, Core::OPERAND_BYTES, DEEP> input(a, shared + STAGES * STAGE_BYTES,
                                                          first_pixel, group, first_step);
        const int64_t panel = (int64_t(group) * tiling.steps + first_step) * tiling.panels +
                              first_filter / CVD_GEMM_PANEL_FILTERS;
        const uint8_t *d_weights = static_cast<const uint8_t *>(a.d_weights) +
                                   panel * CVD_GEMM_PANEL_BYTES + threadIdx.x * 16;
#pragma unroll 1
        for (int step = 0; step < min(steps, STAGES - 1); step++)
            fetch_weights(shared + step * STAGE_BYTES, &d_weights);
        __syncthreads();
        cvd_await_inputs();
#pragma unroll 1
        for (int step = 0; step < STAGES - 1; step++) {
            if (step < steps)
                input.fetch(shared + step * STAGE_BYTES);
            cvd_cp_async_commit();
        }
        prefetch_residual();

        int full = 0, vacant = (STAGES - 1) * STAGE_BYTES;
#pragma unroll 1
        for (int left = steps; left > 0; left--) {
            cvd_cp_async_wait<STAGES - 2>();
            __syncthreads(); /* the full stage is complete, and nobody reads the vacant one */
            if (left >= STAGES) {
                input.fetch(shared + vacant);
                fetch_weights(shared + vacant, &d_weights);
            }
            cvd_cp_async_commit();
            core.multiply(shared + full + warp_row() * CVD_GEMM_ROW_BYTES,
                          shared + full + INPUT_BYTES + warp_column() * CVD_GEMM_STEP_BYTES);
            vacant = full;
            full = full == (STAGES - 1) * STAGE_BYTES ? 0 : full + STAGE_BYTES;
        }
    }

    /* A lane takes four filters of every ROW_STRIDE-th row, four rows at a time. */
    CVD_DEVICE void write_slab(const float *slab, int slab_pixel) const
    {
        constexpr int LANES_ACROSS = Core::COLUMNS / 4, ROW_STRIDE = 32 / LANES_ACROSS;
        const cvd_gemm_tiling &tiling = a.tiling;
        const int column = threadIdx.x % LANES_ACROSS * 4;
        const int k = group * tiling.filters + first_filter + warp_column() + column;
        const int k_end = (group + 1) * tiling.filters;
#pragma unroll 1
        for (int row = threadIdx.x % 32 / LANES_ACROSS; row < CVD_GEMM_SLAB_ROWS;
             row += 4 * ROW_STRIDE) {
            float sums[4][4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                cvd_load<float>(sums[i], slab, (row + i * ROW_STRIDE) * SLAB_PITCH + column);
            const int pixel = slab_pixel + row;
            const cvd_pixel_run pixels = {int64_t(part) * tiling.pixels + pixel, ROW_STRIDE,
                                          (tiling.pixels - pixel + ROW_STRIDE - 1) / ROW_STRIDE};
            if (k < k_end)
                cvd_finish_fours(a.epilogue, pixels, k, k_end, sums);
        }
    }

    CVD_DEVICE void epilogue(const Core &core) const
    {
        constexpr int SLABS = Core::ROWS / CVD_GEMM_SLAB_ROWS;
        float *slab =
            reinterpret_cast<float *>(shared) + threadIdx.x / 32 * CVD_GEMM_SLAB_ROWS * SLAB_PITCH;
#pragma unroll 1
        for (int turn = 0; turn < SLABS; turn++) {
#pragma unroll
            for (int i = 0; i < SLABS; i++) /* registers take only constant indices */
                if (i == turn)
                    core.spill(i, slab, SLAB_PITCH);
            __syncwarp();
            write_slab(slab, first_pixel + warp_row() + turn * CVD_GEMM_SLAB_ROWS);
            __syncwarp();
        }
    }

    const cvd_gemm_args &a;
    uint8_t *shared;
    int first_pixel, first_filter, group, part;
};
