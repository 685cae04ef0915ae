/* gather.cuh: brings a tile's input into shared memory, step by step, as rows of the im2col matrix.
 * A thread keeps to one column of the step, so it follows a single (r, s, c) through the filter. */
#pragma once

#include "common/cp_async.cuh"
#include "conv/gemm/gemm.cuh"

#include <type_traits>

enum { CVD_GEMM_THREADS = 32 * CVD_GEMM_WARPS };

/* The top left of an output pixel's window, which may lie in the padding. */
struct alignas(CVD_GEMM_WINDOW_BYTES) cvd_window_corner {
    int64_t offset;
    unsigned h, w; /* negative ones wrap, so one comparison checks both ends */
};

/* Likewise in a volume. */
struct alignas(CVD_GEMM_WINDOW_BYTES) cvd_deep_corner : cvd_volume_corner {
};
static_assert(sizeof(cvd_deep_corner) == CVD_GEMM_WINDOW_BYTES);

template <int ROWS, int OPERAND_BYTES, bool DEEP>
class cvd_gather
{
    using corner_type = std::conditional_t<DEEP, cvd_deep_corner, cvd_window_corner>;

  public:
    /* The block must synchronise before the first fetch. */
    CVD_DEVICE cvd_gather(const cvd_gemm_args &args, uint8_t *table, int first_pixel, int group,
                          int first_step)
        : a(args), corners(reinterpret_cast<corner_type *>(table))
    {
        static_assert(ROWS <= CVD_GEMM_THREADS, "a thread notes one corner");
        const cvd_gemm_tiling &tiling = a.tiling;
        const cvd_conv &conv = tiling.problem.conv;
        if constexpr (DEEP) {
            if (threadIdx.x < ROWS)
                corners[threadIdx.x] = {
                    cvd_volume_corner_at(&tiling, first_pixel + threadIdx.x, group)};
        } else if (threadIdx.x < ROWS) {
            const unsigned pixel = first_pixel + threadIdx.x;
            const unsigned line = pixel / conv.q, n = line / conv.p;
            const int h = int(line - n * conv.p) * conv.stride_h - conv.pad_top;
            const int w = int(pixel - line * conv.q) * conv.stride_w - conv.pad_left;
            /* Rows past the end lie below the image and read nothing. If they repeated a pixel,
             * all their blocks would queue for its cache line. */
            corners[threadIdx.x] = {
                ((int64_t(n) * conv.h + h) * conv.w + w) * conv.x_pitch + group * tiling.channels,
                unsigned(pixel < unsigned(tiling.pixels) ? h : conv.h), unsigned(w)};
        }
        at = cvd_gemm_place_at(&tiling, first_step * DEPTH + threadIdx.x * tiling.width % DEPTH);
    }

    /* Starts to fill a stage with the next step. */
    CVD_DEVICE void fetch(uint8_t *stage)
    {
        const cvd_gemm_tap tap = DEEP ? cvd_volume_tap_at(&a.tiling, at) : flat_tap();
        if (a.tiling.width > 1)
            fetch_packs(stage, tap);
        else if (OPERAND_BYTES == 4 && a.x_type == CVD_F32)
            fetch_floats(stage, tap);
        else
            fetch_halves(stage, tap);
        at = cvd_gemm_next_place(&a.tiling, at);
    }

  private:
    static constexpr int DEPTH = CVD_GEMM_STEP_BYTES / OPERAND_BYTES;
    static constexpr int ROWS_AT_ONCE = CVD_GEMM_THREADS / DEPTH; /* of single channels */

    CVD_DEVICE cvd_gemm_tap flat_tap() const
    {
        const cvd_conv &conv = a.tiling.problem.conv;
        const int down = at.r * conv.dilation_h, across = at.s * conv.dilation_w;
        return {(int64_t(down) * conv.w + across) * conv.x_pitch + at.c, down, across,
                at.r < conv.r};
    }

    /* Reads several at once, since the compiler will not move a read of shared memory above a
     * cp.async. */
    template <int N>
    CVD_DEVICE void read_corners(corner_type (&to)[N], int row, int stride) const
    {
#pragma unroll
        for (int i = 0; i < N; i++)
            to[i] = corners[row + i * stride];
    }

    /* Whether the window has this tap inside the image; *index is readable either way. */
    CVD_DEVICE bool locate(corner_type corner, const cvd_gemm_tap &tap, int64_t *index) const
    {
        const cvd_conv &conv = a.tiling.problem.conv;
        bool inside;
        if constexpr (DEEP)
            inside = cvd_volume_has_tap(&conv, corner, &tap);
        else
            inside = tap.exists & (corner.h + tap.down < unsigned(conv.h)) &
                     (corner.w + tap.across < unsigned(conv.w));
        *index = inside ? corner.offset + tap.offset : 0;
        return inside;
    }

    CVD_DEVICE void fetch_packs(uint8_t *stage, const cvd_gemm_tap &tap) const
    {
        /* Eight neighbouring threads write rows that are four apart, and so share no bank. */
        const int slot = threadIdx.x / 4, first_row = slot / 8 * 8 + slot % 2 * 4 + slot % 8 / 2;
        const int bytes = min((a.tiling.channels - at.c) * OPERAND_BYTES, 16);
        corner_type windows[ROWS / 32];
        read_corners(windows, first_row, 32);
#pragma unroll
        for (int i = 0; i < ROWS / 32; i++) {
            int64_t index;
            const bool inside = locate(windows[i], tap, &index);
            cvd_cp_async_16(
                stage + (first_row + 32 * i) * CVD_GEMM_ROW_BYTES + threadIdx.x % 4 * 16,
                static_cast<const uint8_t *>(a.d_x) + index * OPERAND_BYTES, inside ? bytes : 0);
        }
    }

    CVD_DEVICE void fetch_floats(uint8_t *stage, const cvd_gemm_tap &tap) const
    {
        constexpr int BATCH = 4;
#pragma unroll 1
        for (int row = threadIdx.x / DEPTH; row < ROWS; row += BATCH * ROWS_AT_ONCE) {
            corner_type windows[BATCH];
            read_corners(windows, row, ROWS_AT_ONCE);
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                int64_t index;
                const bool inside = locate(windows[i], tap, &index);
                cvd_cp_async_4(stage + (row + i * ROWS_AT_ONCE) * CVD_GEMM_ROW_BYTES +
                                   threadIdx.x % DEPTH * 4,
                               static_cast<const float *>(a.d_x) + index, inside);
            }
        }
    }

    /* cp.async cannot copy two bytes or convert, so these pass through registers. */
    CVD_DEVICE void fetch_halves(uint8_t *stage, const cvd_gemm_tap &tap) const
    {
        constexpr int BATCH = 16 / OPERAND_BYTES;
#pragma unroll 1
        for (int row = threadIdx.x / DEPTH; row < ROWS; row += BATCH * ROWS_AT_ONCE) {
            uint16_t bits[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                int64_t index;
                const bool inside = locate(corners[row + i * ROWS_AT_ONCE], tap, &index);
                bits[i] = inside ? static_cast<const uint16_t *>(a.d_x)[index] : 0;
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                uint8_t *to = stage + (row + i * ROWS_AT_ONCE) * CVD_GEMM_ROW_BYTES +
                              threadIdx.x % DEPTH * OPERAND_BYTES;
                if constexpr (OPERAND_BYTES == 2)
                    *reinterpret_cast<uint16_t *>(to) = bits[i];
                else
                    *reinterpret_cast<float *>(to) = cvd_widen(bits[i], a.x_type);
            }
        }
    }

    const cvd_gemm_args &a;
    corner_type *corners;
    cvd_gemm_place at;
};
