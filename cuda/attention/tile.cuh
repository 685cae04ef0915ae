/* tile.cuh: what mma_matmul and mma_attention share. Tiles of strided matrices go to shared memory,
 * through a pipeline, from there into fragments, and results go back the same way. */
#pragma once

#include "common/cp_async.cuh"
#include "common/mma.cuh"
#include "runtime/launch.cuh"

extern "C" {
#include "attention/tiling.h"
}

/* A block's tile, and its matrix in the stack. */
struct cvd_block_place {
    int across, down, indices[CVD_MAX_STACK_LOOPS];

    CVD_DEVICE explicit cvd_block_place(const cvd_matrix_grid &grid)
    {
        int rest = blockIdx.x;
        across = cvd_divide_off(&rest, grid.across);
        down = cvd_divide_off(&rest, grid.down);
#pragma unroll
        for (int loop = 0; loop < CVD_MAX_STACK_LOOPS; loop++)
            indices[loop] = loop < grid.stack_rank ? cvd_divide_off(&rest, grid.stack[loop]) : 0;
    }

    CVD_DEVICE int64_t start(const cvd_matrices &m) const
    {
        int64_t at = m.start;
#pragma unroll
        for (int loop = 0; loop < CVD_MAX_STACK_LOOPS; loop++)
            at += indices[loop] * m.strides[loop];
        return at;
    }
};

/* ROWS x COLUMNS elements in shared memory, which a block copies 16 bytes to a thread. */
template <class T, int ROWS, int COLUMNS, int PITCH = COLUMNS * sizeof(T) + CVD_ROW_PADDING_BYTES>
struct cvd_shared_tile {
    static constexpr int SIZE = sizeof(T), PACK = 16 / SIZE, PACKS = COLUMNS / PACK;
    static constexpr int BYTES = ROWS * PITCH;
    static_assert(ROWS * PACKS % CVD_MATRIX_THREADS == 0 && PITCH % 16 == 0);

    uint8_t *data;

    CVD_DEVICE T *at(int row, int column) const
    {
        return reinterpret_cast<T *>(data + row * PITCH) + column;
    }

    /* Calls visit(row, column) for each of this thread's packs. */
    template <class Visit>
    static CVD_DEVICE void for_each_pack(Visit visit)
    {
        constexpr bool SAME_COLUMN = CVD_MATRIX_THREADS % PACKS == 0;
#pragma unroll
        for (int first = 0; first < ROWS * PACKS; first += CVD_MATRIX_THREADS) {
            const unsigned pack = SAME_COLUMN ? threadIdx.x : threadIdx.x + first;
            visit(int(pack / PACKS + (SAME_COLUMN ? first / PACKS : 0)), int(pack % PACKS * PACK));
        }
    }

    /* Starts to copy the part from (top, left) on of the matrix at `start`. What lies outside the
     * matrix becomes 0. */
    CVD_DEVICE void load(const cvd_tiled_matrices &x, int64_t start, int top, int left) const
    {
        const cvd_matrices &m = x.m;
        const T *d_corner =
            static_cast<const T *>(m.d_data) + start + top * m.row_stride + left * m.column_stride;
        const int rows = m.rows - top, columns = m.columns - left;
        if (x.vector_bytes != 16) {
            load_in_pieces(data, d_corner, rows, columns, m.row_stride, m.column_stride,
                           x.vector_bytes);
            return;
        }
        for_each_pack([&](int row, int column) {
            const int count = row < rows ? max(min(columns - column, PACK), 0) : 0;
            const int offset = count ? row * int(m.row_stride) + column : 0;
            cvd_cp_async_16(at(row, column), d_corner + offset, count * SIZE);
        });
    }

    /* It is not inlined, or its addresses would hold registers all through the main loop. */
    static __device__ __noinline__ void load_in_pieces(uint8_t *to, const T *d_corner, int rows,
                                                       int columns, int64_t row_stride,
                                                       int64_t column_stride, int vector_bytes)
    {
        const cvd_shared_tile tile = {to};
        if (vector_bytes == 8) {
#pragma unroll 2
            for (unsigned i = threadIdx.x; i < ROWS * PACKS * 2; i += CVD_MATRIX_THREADS) {
                const int row = i / (PACKS * 2), column = i % (PACKS * 2) * (PACK / 2);
                const int count = row < rows ? max(min(columns - column, PACK / 2), 0) : 0;
                cvd_cp_async_8(tile.at(row, column),
                               d_corner + (count ? row * row_stride + column : 0), count * SIZE);
            }
            return;
        }
        const bool down = row_stride == 1; /* Neighbouring threads read neighbours if they can. */
#pragma unroll 1
        for (unsigned first = threadIdx.x; first < ROWS * COLUMNS;
             first += 4 * CVD_MATRIX_THREADS) {
            T values[4], *places[4];
#pragma unroll
            for (unsigned n = 0, i = first; n < 4; n++, i += CVD_MATRIX_THREADS) {
                const int row = down ? i % ROWS : i / COLUMNS,
                          column = down ? i / ROWS : i % COLUMNS;
                places[n] = tile.at(row, column);
                values[n] = row < rows && column < columns
                                ? d_corner[row * row_stride + column * column_stride]
                                : T(0.0F);
            }
#pragma unroll
            for (int n = 0; n < 4; n++)
                *places[n] = values[n];
        }
    }

    /* Writes those of its elements that lie inside the matrix. */
    CVD_DEVICE void store(const cvd_tiled_matrices &x, int64_t start, int top, int left) const
    {
        const cvd_matrices &m = x.m;
        T *d_corner =
            static_cast<T *>(m.d_data) + start + top * m.row_stride + left * m.column_stride;
        const int rows = min(m.rows - top, ROWS), columns = m.columns - left;
#pragma unroll 2
        for (unsigned i = threadIdx.x; i < unsigned(rows * PACKS); i += CVD_MATRIX_THREADS) {
            const int row = i / PACKS, column = i % PACKS * PACK,
                      count = min(columns - column, PACK);
            T *d_to = d_corner + row * m.row_stride + column * m.column_stride;
            const T *from = at(row, column);
            if (x.vector_bytes == 16 && count == PACK) {
                *reinterpret_cast<uint4 *>(d_to) = *reinterpret_cast<const uint4 *>(from);
                continue;
            }
            int done = 0;
#pragma unroll 1
            for (; x.vector_bytes && done + PACK / 2 <= count; done += PACK / 2)
                *reinterpret_cast<uint2 *>(d_to + done) =
                    *reinterpret_cast<const uint2 *>(from + done);
#pragma unroll 1
            for (; done < count; done++)
                d_to[done * m.column_stride] = from[done];
        }
    }

    /* A fragment, as cvd_mma takes its rows, of 16 rows of the tile and 32 bytes of each. As
     * columns, the first eight are words 0 and 2, and the others words 1 and 3. */
    CVD_DEVICE void fragment(uint32_t (&words)[4], int row, int column) const
    {
        const int lane = threadIdx.x % 32;
        cvd_ldmatrix_x4(words, cvd_shared_address(at(row + lane % 16, column + lane / 16 * PACK)));
        cvd_round_fragment<T>(words);
    }

    /* The same of the tile's transpose: 16 columns, each of which is 32 bytes' worth of rows deep.
     * In tf32, PAIRED gives lane 4g + t the terms 2t and 2t + 1, where it would have t and t + 4.
     */
    template <bool PAIRED = false>
    CVD_DEVICE void transposed_fragment(uint32_t (&words)[4], int row, int column) const
    {
        const int lane = threadIdx.x % 32;
        if constexpr (SIZE == 2) {
            cvd_ldmatrix_x4_transposed(words, cvd_shared_address(at(row + lane % 8 + lane / 16 * 8,
                                                                    column + lane / 8 % 2 * 8)));
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int term = PAIRED ? lane % 4 * 2 + i / 2 : lane % 4 + i / 2 * 4;
                words[i] = __float_as_uint(*at(row + term, column + lane / 4 + i % 2 * 8));
            }
            cvd_round_fragment<T>(words);
        }
    }

    /* Stores the sums of a warp's 16 x 8 tile, as cvd_mma leaves them. */
    CVD_DEVICE void put(const float (&sums)[4], int row, int column,
                        cvd_activation activation) const
    {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const float pair[2] = {sums[2 * i], sums[2 * i + 1]};
            cvd_store<T>(at(row + lane / 4 + 8 * i, column + lane % 4 * 2), 0, pair, activation);
        }
    }
};

/* Runs load(step, stage) and later use(step, stage) for each step, with up to three stages. Copies
 * that were started before it are complete by the first use. */
template <class Load, class Use>
CVD_DEVICE void cvd_pipeline(int steps, int stages, Load load, Use use)
{
    /* Each round loads one step and uses another, so that both are compiled only once. */
    const int lead = stages - 1;
    for (int step = -lead, loading = 0, used = 0; step < steps; step++) {
        if (step > 0 || (step == 0 && stages > 1)) {
            if (stages == 3)
                cvd_cp_async_wait<1>();
            else
                cvd_cp_async_wait<0>();
            __syncthreads(); /* The step has arrived, and all warps have left the one before. */
        }
        if (step + lead < steps)
            load(step + lead, loading);
        cvd_cp_async_commit();
        loading = loading == lead ? 0 : loading + 1;
        if (stages == 1) {
            cvd_cp_async_wait<0>();
            __syncthreads();
        }
        if (step >= 0) {
            use(step, used);
            used = used == lead ? 0 : used + 1;
        }
    }
}
