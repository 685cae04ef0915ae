/* The Hopper stem: a convolution of an image, and the max pool after it, on tensor cores.
 *
 * Three channels are too few to be a matrix dimension, so the roles are swapped. The filters are
 * the A operand and stay in registers. The image is the B operand, in cells of 16 bytes that hold
 * two pixels of four channels. Cell i starts at the window of output column i, so the windows of a
 * whole row are one operand whose rows overlap, and no window is ever copied. */
#include "common/word.cuh"
#include "conv/hopper/wgmma.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"
#include "runtime/shared_memory.h"

extern "C" {
#include "common/packing.h"
#include "conv/hopper/stem/tiling.h"
}

namespace
{

using namespace hopper;

struct stem_args {
    const void *d_x;
    const uint4 *d_weights; /* as cvd_pack_stem_fragments */
    const float *d_bias;    /* padded to whole blocks of filters */
    void *d_y;
    cvd_stem_tiling tiling;
    cvd_epilogue_args epilogue;
    cvd_quantised_tensor y; /* for a kernel that quantises its output */
};
using stem_call = cvd_kernel_call<stem_args>;

enum { THREADS = 128 };

/* A cvd_stem_form. */
template <int ROWS_, int SLICES_, int TWINS_, int LINES_>
struct form {
    static constexpr int ROWS = ROWS_, SLICES = SLICES_, TWINS = TWINS_, LINES = LINES_;
};

struct range {
    int begin, end;
};

/* The convolution rows or columns under some pooled ones. */
CVD_DEVICE range under(range pooled, int size, int stride, int pad, int extent)
{
    return {max(pooled.begin * stride - pad, 0),
            min((pooled.end - 1) * stride - pad + size, extent)};
}

/* What one block computes. */
struct stem_tile {
    int image, filter;
    range rows, columns; /* pooled */
    range conv_rows;
    int first_conv_column;

    CVD_DEVICE explicit stem_tile(const cvd_stem_tiling &tiling)
    {
        const cvd_conv &pool = tiling.pool;
        int64_t index = blockIdx.x;
        filter = cvd_divmod(&index, tiling.filter_tiles) * CVD_STEM_FILTERS;
        columns.begin = cvd_divmod(&index, tiling.column_tiles) * tiling.tile_columns;
        columns.end = min(columns.begin + tiling.tile_columns, pool.q);
        rows.begin = cvd_divmod(&index, tiling.row_tiles) * tiling.tile_rows;
        rows.end = min(rows.begin + tiling.tile_rows, pool.p);
        image = int(index);
        conv_rows = under(rows, pool.r, pool.stride_h, pool.pad_top, tiling.conv.p);
        first_conv_column =
            under(columns, pool.s, pool.stride_w, pool.pad_left, tiling.conv.q).begin;
    }
};

template <class T>
CVD_DEVICE uint32_t load_bits(const T *from)
{
    return *reinterpret_cast<const std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t> *>(from);
}

/* Tensor cores would truncate. */
CVD_DEVICE uint32_t round_to_tf32(uint32_t bits)
{
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
}

/* One cell from its two pixels' channels. Floats take two planes, a pixel in each. */
template <class T, int CELLS>
CVD_DEVICE void write_cell(uint4 *cell, const uint32_t (&values)[8])
{
    if constexpr (sizeof(T) == 2) {
        const auto pair = [&](int i) { return values[i] | values[i + 1] << 16; };
        cell[0] = {pair(0), pair(2), pair(4), pair(6)};
    } else {
        const auto rounded = [&](int i) { return round_to_tf32(values[i]); };
        cell[0] = {rounded(0), rounded(1), rounded(2), rounded(3)};
        cell[CELLS] = {rounded(4), rounded(5), rounded(6), rounded(7)};
    }
}

/* A cell's two pixels, of any channels and pitch. */
template <class T>
struct any_pixels {
    const T *from;
    int channels[2], pitch; /* no channels outside the image */
    using held = uint32_t[8];

    CVD_DEVICE any_pixels(const cvd_conv &conv, const T *row, int w)
        : from(row + int64_t(w) * conv.x_pitch), channels{unsigned(w) < unsigned(conv.w) ? conv.c
                                                                                         : 0,
                                                          unsigned(w + 1) < unsigned(conv.w)
                                                              ? conv.c
                                                              : 0},
          pitch(conv.x_pitch)
    {
    }
    CVD_DEVICE void load(held &values, bool inside, int64_t row_pitch)
    {
#pragma unroll
        for (int j = 0; j < 8; j++)
            values[j] =
                inside && j % 4 < channels[j / 4] ? load_bits(from + j / 4 * pitch + j % 4) : 0;
        from += row_pitch;
    }
    template <int CELLS>
    CVD_DEVICE void write(uint4 *cell, const held &values) const
    {
        write_cell<T, CELLS>(cell, values);
    }
};

/* The same by whole words, for three dense 16-bit channels and an even width. Two
 * pixels then fill three words, so each lies in two words of its row. */
struct rgb_pixels {
    const uint32_t *from;
    bool odd, present[2];
    using held = uint32_t[4];

    static CVD_DEVICE bool suit(const cvd_conv &conv)
    {
        return conv.c == 3 && conv.x_pitch == 3 && conv.w % 2 == 0;
    }
    CVD_DEVICE rgb_pixels(const cvd_conv &conv, const void *row, int w)
        : from(static_cast<const uint32_t *>(row) + (int64_t(w) * 3 >> 1)),
          odd(w & 1), present{unsigned(w) < unsigned(conv.w), unsigned(w + 1) < unsigned(conv.w)}
    {
    }
    CVD_DEVICE void load(held &words, bool inside, int64_t row_pitch)
    {
#pragma unroll
        for (int j = 0; j < 4; j++)
            words[j] = inside && present[j / 2] ? from[j / 2 * (1 + odd) + j % 2] : 0;
        from += row_pitch / 2;
    }
    template <int>
    CVD_DEVICE void write(uint4 *cell, const held &words) const
    {
        const int first = odd ? 16 : 0, second = 16 - first; /* bits before each pixel */
        *cell = {__funnelshift_r(words[0], words[1], first), words[1] >> first & 0xffff,
                 __funnelshift_r(words[2], words[3], second), words[3] >> second & 0xffff};
    }
};

/* Fills patch [rows][LINES][planes][CELLS], with zeros outside the image. A thread has one cell of
 * every row, and asks for several rows at once so that their latencies overlap. */
template <class T, class Pixels, int CELLS, int LINES, int AT_ONCE>
CVD_DEVICE void load_patch(uint4 *patch, const stem_args &a, const stem_tile &tile, int rows)
{
    static_assert((LINES == 1 ? CELLS : LINES * (CELLS - CVD_STEM_SPARE_CELLS)) <= THREADS);
    constexpr int PLANES = sizeof(T) / 2;
    const cvd_conv &conv = a.tiling.conv;
    const int cell = threadIdx.x / LINES, line = threadIdx.x % LINES;
    if (cell >= CELLS)
        return;
    const int w = (tile.first_conv_column + cell) * conv.stride_w + 2 * line - conv.pad_left;
    const int first_h = tile.conv_rows.begin * conv.stride_h - conv.pad_top;
    const int64_t row_pitch = int64_t(conv.w) * conv.x_pitch;
    const int64_t first_row = int64_t(tile.image) * conv.h + first_h;
    Pixels pixels(conv, static_cast<const T *>(a.d_x) + first_row * row_pitch, w);

    for (int first = 0; first < rows; first += AT_ONCE) {
        typename Pixels::held held[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            pixels.load(held[i],
                        first + i < rows && unsigned(first_h + first + i) < unsigned(conv.h),
                        row_pitch);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i < rows)
                pixels.template write<CELLS>(
                    patch + ((first + i) * LINES + line) * PLANES * CELLS + cell, held[i]);
    }
}

/* Turns the warpgroup's [filter][pixel] results into line [pixel][filter]. */
template <class T, int WORDS>
CVD_DEVICE void write_line(uint8_t *line, const uint32_t (&words)[WORDS])
{
    constexpr int PITCH = CVD_STEM_LINE_PITCH(sizeof(T));
    const int lane = threadIdx.x % 32;
    uint8_t *warp_filters = line + threadIdx.x / 32 * 16 * sizeof(T);
    if constexpr (sizeof(T) == 2) {
        const uint32_t to = cvd_shared_address(warp_filters) + (lane / 16 * 8 + lane % 8) * PITCH +
                            lane / 8 % 2 * 16;
#pragma unroll
        for (int i = 0; i < WORDS; i += 4)
            asm volatile(
                "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                    to + i * 4 * PITCH),
                "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
                : "memory");
    } else {
        uint8_t *to = warp_filters + lane % 4 * 2 * PITCH + lane / 4 * 4;
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            *reinterpret_cast<uint32_t *>(to + (i / 4 * 8 + i % 2) * PITCH + i / 2 % 2 * 32) =
                words[i];
    }
}

/* Pools the line along the width and stores it, 16 bytes to a thread before any quantising. */
template <class T, int TWINS, bool QUANTISED>
CVD_DEVICE void store_row(const uint8_t *line, const stem_args &a, const stem_tile &tile, int row)
{
    constexpr int PITCH = CVD_STEM_LINE_PITCH(sizeof(T)), PIECE = 16 / sizeof(T);
    const cvd_conv &conv = a.tiling.conv, &pool = a.tiling.pool;
    /* A power of two that covers the filters, so that few threads idle. */
    const int filters = TWINS > 1 ? CVD_STEM_FILTERS : min(conv.k - tile.filter, CVD_STEM_FILTERS);
    const int piece_bits = 32 - __clz(filters / PIECE - 1);
    const int piece = threadIdx.x & ((1 << piece_bits) - 1);
    int filter = tile.filter + piece * PIECE;
    if constexpr (TWINS > 1) {
        row = row * TWINS + filter / (CVD_STEM_FILTERS / TWINS);
        filter %= CVD_STEM_FILTERS / TWINS;
    }
    if (filter >= conv.k || row >= a.tiling.output_rows)
        return;
    using word = cvd_word<T>;
    const cvd_word_clamp<T> clamp(a.epilogue);
    const uint32_t floor = clamp.least;
    const auto capped = [&](uint32_t bits) { return word::min(bits, clamp.most); };
    const uint8_t *from = line - tile.first_conv_column * PITCH + piece * 16;
    const auto pixel = [&](int q) { return *reinterpret_cast<const uint4 *>(from + q * PITCH); };
    T *to = static_cast<T *>(a.d_y) +
            (int64_t(tile.image) * a.tiling.output_rows + row) * pool.q * pool.y_pitch + filter;
#pragma unroll 2
    for (int q = tile.columns.begin + (threadIdx.x >> piece_bits); q < tile.columns.end;
         q += THREADS >> piece_bits) {
        const range window = TWINS > 1
                                 ? range{q, q + 1}
                                 : under({q, q + 1}, pool.s, pool.stride_w, pool.pad_left, conv.q);
        uint4 best = word::max(pixel(window.begin), {floor, floor, floor, floor});
        if (TWINS == 1 && pool.s > 1) { /* reading a pixel twice is quicker than a branch */
            const int last = window.end - 1;
            best = word::max(best, word::max(pixel(min(window.begin + 1, last)), pixel(last)));
            if (pool.s > 3)
                best = word::max(best, pixel(min(window.begin + 2, last)));
        }
        if constexpr (QUANTISED) {
            best = {capped(best.x), capped(best.y), capped(best.z), capped(best.w)};
            cvd_pack<T, PIECE> results;
            float values[PIECE];
            memcpy(&results, &best, sizeof results);
            cvd_load<T>(values, &results, 0);
            a.y.store(values, (int64_t(tile.image) * a.tiling.output_rows + row) * pool.q + q,
                      filter, CVD_ACTIVATION_NONE);
        } else {
            *reinterpret_cast<uint4 *>(to + int64_t(q) * pool.y_pitch) = {
                capped(best.x), capped(best.y), capped(best.z), capped(best.w)};
        }
    }
}

/* The sums of the convolution row whose windows start at `top`, a row of the patch. Two taps
 * further on is the next cell at stride 2, the one after it at stride 1, and else the next line. */
template <class T, int CELLS, class Form, int COUNT, int FRAGMENTS>
CVD_DEVICE void convolve_row(float (&sums)[COUNT], const uint4 (&weights)[FRAGMENTS],
                             const float (&bias)[2], uint32_t top, int stride_w)
{
    constexpr int PLANE_BYTES = CELLS * CVD_STEM_CELL_BYTES,
                  LINE_BYTES = PLANE_BYTES * sizeof(T) / 2, ROW_BYTES = Form::LINES * LINE_BYTES;
    constexpr int PER_ROW = FRAGMENTS / Form::ROWS,
                  PAIRS = 4 / sizeof(T); /* of taps, in a fragment */
    const int pair_bytes = Form::LINES > 1 ? LINE_BYTES : 2 * CVD_STEM_CELL_BYTES / stride_w;
    const uint64_t windows = unswizzled_descriptor(top, PAIRS == 2 ? pair_bytes : PLANE_BYTES);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        sums[i] = bias[i / 2 % 2];
    fence_sums(sums);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < FRAGMENTS; i++)
        wgmma<T>(
            sums, weights[i],
            descriptor_at(windows, i / PER_ROW * ROW_BYTES + i % PER_ROW * PAIRS * pair_bytes));
    wgmma_commit();
    wgmma_wait<0>();
    fence_sums(sums);
}

/* As many blocks per multiprocessor as registers allow, since only other blocks hide latency. */
constexpr int stem_blocks(int element_bytes, int width, int rows)
{
    if (rows <= 5)
        return element_bytes == 2 && width == CVD_STEM_NARROW && rows != 4 ? 5 : 4;
    return element_bytes == 4 ? 2 : width == CVD_STEM_NARROW ? 4 : 3;
}

/* y = max_pool(epilogue(conv(x) + bias)), in fp16, bf16 or tf32 with fp32 sums.
 * Reads    d_x [N][H][W][pitch], of up to four channels and any pitch.
 * Writes   d_y [N][P][Q][pitch], the pool's output, which with QUANTISED is in 8 bits.
 * Threads  one warpgroup per tile. It computes WIDTH pixels of 64 filters a row at a time, pools
 *          down the rows in registers, and along them through shared memory.
 * Needs    a filter of up to ROWS x 4 SLICES taps. The taps that pad it multiply real pixels by
 *          zero, so an infinite pixel can spoil outputs just beyond its own windows. */
template <class T, int WIDTH, class Form, bool QUANTISED = false>
__global__ void __launch_bounds__(THREADS, stem_blocks(sizeof(T), WIDTH, Form::ROWS))
    cvd_stem(const __grid_constant__ stem_args a)
{
    constexpr int CELLS = WIDTH + CVD_STEM_SPARE_CELLS, PLANES = sizeof(T) / 2;
    constexpr int ROWS = Form::ROWS, TWINS = Form::TWINS;
    constexpr int FRAGMENTS = ROWS * Form::SLICES * PLANES, WORDS = WIDTH / 2 / cvd_word<T>::COUNT;
    cvd_launch_dependents();
    extern __shared__ __align__(1024) uint8_t memory[];
    const cvd_conv &conv = a.tiling.conv, &pool = a.tiling.pool;
    const stem_tile tile(a.tiling);
    const uint4 *d_weights =
        a.d_weights + tile.filter / CVD_STEM_FILTERS * FRAGMENTS * THREADS + threadIdx.x;
    for (int i = 0; i < FRAGMENTS; i++)
        prefetch_to_l1(d_weights + i * THREADS);
    const float *d_bias = a.d_bias + tile.filter +
                          threadIdx.x / 32 * 16 % (CVD_STEM_FILTERS / TWINS) + threadIdx.x % 32 / 4;
    const float bias[] = {d_bias[0], d_bias[8]};
    cvd_await_inputs();

    uint4 *patch = reinterpret_cast<uint4 *>(memory + a.tiling.patch_offset);
    const int rows = (tile.conv_rows.end - tile.conv_rows.begin - 1) * conv.stride_h + ROWS;
    constexpr int AT_ONCE = ROWS == 3 ? 7 : ROWS <= 5 ? 9 : 12;
    if (sizeof(T) == 2 && rgb_pixels::suit(conv))
        load_patch<T, rgb_pixels, CELLS, Form::LINES, AT_ONCE * 4 / 3>(patch, a, tile, rows);
    else
        load_patch<T, any_pixels<T>, CELLS, Form::LINES, AT_ONCE>(patch, a, tile, rows);
    uint4 weights[FRAGMENTS];
#pragma unroll
    for (int i = 0; i < FRAGMENTS; i++)
        weights[i] = d_weights[i * THREADS];
    fence_async_proxy();
    __syncthreads();

    float sums[WIDTH / 2] = {};
    int summed_row = -1; /* neighbouring pool windows often share it */
    for (int row = tile.rows.begin; row < tile.rows.end; row++) {
        uint32_t best[WORDS];
#pragma unroll
        for (uint32_t &bits : best)
            bits = cvd_word<T>::LOWEST;
        const range window =
            TWINS > 1 ? range{row, row + 1}
                      : under({row, row + 1}, pool.r, pool.stride_h, pool.pad_top, conv.p);
        for (int p = window.begin; p < window.end; p++) {
            const uint4 *top =
                patch + (p - tile.conv_rows.begin) * conv.stride_h * Form::LINES * PLANES * CELLS;
            if (TWINS > 1 || p != summed_row) {
                convolve_row<T, CELLS, Form>(sums, weights, bias, cvd_shared_address(top),
                                             conv.stride_w);
                cvd_apply_activation<WIDTH / 2>(a.epilogue.activation, sums);
            }
            summed_row = p;
#pragma unroll
            for (int i = 0; i < WORDS; i++) {
                const uint32_t bits = cvd_word<T>::round(sums + i * cvd_word<T>::COUNT);
                best[i] = TWINS > 1 ? bits : cvd_word<T>::max(best[i], bits);
            }
        }
        __syncthreads(); /* the last row's readers are done with the line */
        write_line<T>(memory, best);
        __syncthreads();
        store_row<T, TWINS, QUANTISED>(memory, a, tile, row);
    }
}

using stem_kernel = void (*)(stem_args);

template <class T, int WIDTH>
stem_kernel kernel_of_width(const cvd_stem_form &wanted)
{
    const bool small = wanted.slices == 1;
    if constexpr (WIDTH == CVD_STEM_NARROW)
        if (wanted.lines > 1)
            return cvd_stem<T, WIDTH, form<4, 1, 1, 2>>;
    if constexpr (sizeof(T) == 2)
        if (wanted.twins > 1)
            return small ? cvd_stem<T, WIDTH, form<5, 1, 2, 1>>
                         : cvd_stem<T, WIDTH, form<8, 2, 2, 1>>;
    return small ? cvd_stem<T, WIDTH, form<3, 1, 1, 1>> : cvd_stem<T, WIDTH, form<7, 2, 1, 1>>;
}

template <class T>
stem_kernel kernel_for(const cvd_stem_tiling &tiling)
{
    if constexpr (sizeof(T) == 2)
        if (tiling.width == CVD_STEM_WIDE)
            return kernel_of_width<T, CVD_STEM_WIDE>(tiling.form);
    return kernel_of_width<T, CVD_STEM_NARROW>(tiling.form);
}

template <int WIDTH>
stem_kernel quantising_kernel(const cvd_stem_form &wanted)
{
    return wanted.slices == 1 ? cvd_stem<half, WIDTH, form<3, 1, 1, 1>, true>
                              : cvd_stem<half, WIDTH, form<7, 2, 1, 1>, true>;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_stem_tiling tiling = cvd_stem_make_tiling(step, config);
    const cvd_filter filter = cvd_node_filter(step, node);
    const cvd_stem_filter stem = {filter, tiling.form.rows, tiling.form.slices,
                                  tiling.conv.r - filter.r};
    const cvd_packing packing = cvd_pack_stem_fragments(&stem);
    const void *d_weights;
    const float *d_bias;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &d_weights, err));
    CVD_TRY(cvd_weight_pool_floats(binding->weights, tiling.epilogue.bias, filter.k,
                                   cvd_round_up(filter.k, CVD_STEM_FILTERS), &d_bias, err));

    const stem_args args = {binding->d_values[node->inputs[0]],
                            static_cast<const uint4 *>(d_weights),
                            d_bias,
                            binding->d_values[tiling.epilogue.output],
                            tiling,
                            cvd_epilogue_args_of(&tiling.epilogue),
                            cvd_quantised_tensor::of(step, binding, tiling.epilogue.output)};
    auto kernel = CVD_KERNEL_FOR(kernel_for, cvd_precision_storage(step->precision))(tiling);
    if (cvd_precision_is_quantised(step->precision))
        kernel = tiling.width == CVD_STEM_WIDE ? quantising_kernel<CVD_STEM_WIDE>(tiling.form)
                                               : quantising_kernel<CVD_STEM_NARROW>(tiling.form);
    *static_cast<stem_call *>(state) = {args, kernel, unsigned(tiling.grid), THREADS,
                                        unsigned(tiling.shared_bytes)};
    return cvd_allow_all_shared_memory(kernel, binding->stream->device, err);
}

} // namespace

const cvd_algorithm cvd_cuda_hopper_stem = {
    .name = "hopper_stem",
    .revision = 3,
    .ops = 1U << CVD_OP_CONV,
    .takes = CVD_TAKES_BOTH,
    .refusal = cvd_refusal_on_gpu<cvd_stem_refusal>,
    .configs = cvd_configs_on_gpu<cvd_stem_configs>,
    .state_bytes = sizeof(stem_call),
    .bind = bind,
    .run = stem_call::run,
};
