/* mma_attention: attention with an online softmax and mma.sync, for compute capability 8.0 and
 * later. A block's scores never leave its registers. */
#include "attention/tile.cuh"
#include "common/word.cuh"
#include "runtime/algorithms.h"
#include "runtime/shared_memory.h"

namespace
{

#if __CUDA_ARCH__ >= 800

/* e^(score - shift). The difference comes first, since a mask may be the lowest float. */
CVD_DEVICE float weight_of(float score, float shift)
{
    float power = (score - shift) * float(M_LOG2E);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

/* A warp's queries, in STRIPS of 16. Lane 4g + t has rows g and g + 8 of each strip, and columns 2t
 * and 2t + 1 of each eight. */
template <class T, int DEPTH, int WIDTH, int QUERIES>
struct warp_attention {
    static constexpr int STRIPS = QUERIES / 64, SLICE = 32 / sizeof(T), KEYS = CVD_KEY_BLOCK;
    static_assert(DEPTH <= WIDTH);
    using out_tile = cvd_shared_tile<T, QUERIES, WIDTH>;
    using q_tile = cvd_shared_tile<T, QUERIES, DEPTH, out_tile::BYTES / QUERIES>;
    using k_tile = cvd_shared_tile<T, KEYS, DEPTH>;
    using v_tile = cvd_shared_tile<T, KEYS, WIDTH>;

    const cvd_attention_tiling &a;
    const int top, row; /* the block's first query, and the warp's first within the block */
    float sums[STRIPS][WIDTH / 8][4] = {}, scores[STRIPS][KEYS / 8][4];
    float most[STRIPS][2], total[STRIPS][2] = {}; /* The total is only this lane's part. */

    CVD_DEVICE warp_attention(const cvd_attention_tiling &args, int first_query)
        : a(args), top(first_query), row(cvd_warp_index() * 16 * STRIPS)
    {
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            most[s][0] = most[s][1] = -INFINITY;
    }

    /* Calls visit(strip, half, j) for each of the lane's pairs, scores[strip][j][2 * half] and the
     * next. */
    template <class Visit>
    static CVD_DEVICE void for_each_pair(Visit visit)
    {
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
#pragma unroll
            for (int h = 0; h < 2; h++)
#pragma unroll
                for (int j = 0; j < KEYS / 8; j++)
                    visit(s, h, j);
    }

    CVD_DEVICE void multiply_keys(q_tile q, k_tile k, int count)
    {
        for_each_pair(
            [&](int s, int h, int j) { scores[s][j][2 * h] = scores[s][j][2 * h + 1] = 0; });
#pragma unroll
        for (int term = 0; term < DEPTH; term += SLICE) {
            uint32_t x[STRIPS][4], y[4];
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                q.fragment(x[s], row + 16 * s, term);
#pragma unroll
            for (int j = 0; j < KEYS / 16; j++) {
                if (16 * j >= count)
                    break;
                k.fragment(y, 16 * j, term);
#pragma unroll
                for (int s = 0; s < STRIPS; s++) {
                    cvd_mma<T>(scores[s][2 * j], x[s], y[0], y[2]);
                    cvd_mma<T>(scores[s][2 * j + 1], x[s], y[1], y[3]);
                }
            }
        }
        for_each_pair([&](int s, int h, int j) {
            scores[s][j][2 * h] *= a.scale;
            scores[s][j][2 * h + 1] *= a.scale;
        });
    }

    /* A query past the last reads the last one's row. An aligned pair may end one past the last
     * key, whose score is hidden afterwards. */
    template <class Element, bool PAIRS>
    CVD_DEVICE void add(const cvd_matrices &m, int64_t start, int first_key, int count)
    {
        int lane = threadIdx.x % 32;
        /* Without this, the compiler keeps each address in registers throughout. */
        asm volatile("" : "+r"(lane));
        const int own = lane % 4 * 2;
        const int64_t across = PAIRS ? 1 : m.column_stride;
        for_each_pair([&](int s, int h, int j) {
            const int query = min(top + row + 16 * s + 8 * h + lane / 4, m.rows - 1);
            const Element *d_row = static_cast<const Element *>(m.d_data) + start +
                                   query * m.row_stride + (first_key + own) * across;
            float pair[2] = {};
            if constexpr (PAIRS) {
                if (8 * j + own < count)
                    cvd_load<Element>(pair, d_row, 8 * j);
            } else {
#pragma unroll
                for (int i = 0; i < 2; i++)
                    if (8 * j + own + i < count)
                        pair[i] = float(d_row[(8 * j + i) * across]);
            }
            scores[s][j][2 * h] += pair[0];
            scores[s][j][2 * h + 1] += pair[1];
        });
    }

    CVD_DEVICE void add_addends(const int64_t (&starts)[CVD_MAX_ADDENDS], int first_key, int count)
    {
#pragma unroll 1
        for (int i = 0; i < a.addend_count; i++) {
            const cvd_tiled_matrices &x = a.addends[i];
            const int64_t start = i ? starts[1] : starts[0];
            if (sizeof(T) == sizeof(float) || x.m.type == CVD_F32)
                x.vector_bytes ? add<float, true>(x.m, start, first_key, count)
                               : add<float, false>(x.m, start, first_key, count);
            else
                x.vector_bytes ? add<T, true>(x.m, start, first_key, count)
                               : add<T, false>(x.m, start, first_key, count);
        }
    }

    CVD_DEVICE void hide_keys_from(int count)
    {
        const int left = count - threadIdx.x % 4 * 2;
        for_each_pair([&](int s, int h, int j) {
#pragma unroll
            for (int i = 0; i < 2; i++)
                scores[s][j][2 * h + i] = 8 * j + i < left ? scores[s][j][2 * h + i] : -INFINITY;
        });
    }

    /* Turns a row's scores into weights. The maximum passes over a NaN, which then reaches the
     * total. */
    CVD_DEVICE void soften_row(int s, int h)
    {
        float largest = most[s][h];
#pragma unroll
        for (int j = 0; j < KEYS / 8; j++)
            largest = fmaxf(largest, fmaxf(scores[s][j][2 * h], scores[s][j][2 * h + 1]));
        largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
        largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
        const float shift = largest == -INFINITY ? 0 : largest; /* all keys so far are hidden */
        const float kept = weight_of(most[s][h], shift);
        most[s][h] = largest;
        float added = 0;
#pragma unroll
        for (int i = 0; i < KEYS / 4; i++) {
            float &score = scores[s][i / 2][2 * h + i % 2];
            added += score = weight_of(score, shift);
        }
        total[s][h] = total[s][h] * kept + added;
#pragma unroll
        for (int i = 0; i < WIDTH / 4; i++)
            sums[s][i / 2][2 * h + i % 2] *= kept;
    }

    /* In 16 bits, two tiles of sums have the layout of one fragment. In tf32 one tile has it but
     * for the order of its keys, which the values' fragment makes up for. */
    CVD_DEVICE void weights_fragment(uint32_t (&words)[4], int s, int key) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if constexpr (sizeof(T) == 2) {
                words[i] = cvd_word<T>::round(&scores[s][key / 8 + i / 2][i % 2 * 2]);
            } else {
                words[i] = __float_as_uint(scores[s][key / 8][i % 2 * 2 + i / 2]);
            }
        }
        cvd_round_fragment<T>(words);
    }

    CVD_DEVICE void multiply_values(v_tile v, int count)
    {
#pragma unroll
        for (int key = 0; key < KEYS; key += SLICE) {
            if (key >= count)
                break;
            uint32_t x[STRIPS][4], y[4];
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                weights_fragment(x[s], s, key);
#pragma unroll
            for (int j = 0; j < WIDTH / 16; j++) {
                v.template transposed_fragment<true>(y, key, 16 * j);
#pragma unroll
                for (int s = 0; s < STRIPS; s++) {
                    cvd_mma<T>(sums[s][2 * j], x[s], y[0], y[2]);
                    cvd_mma<T>(sums[s][2 * j + 1], x[s], y[1], y[3]);
                }
            }
        }
    }

    /* The products are compiled twice, so that those of a whole block have no branches. */
    CVD_DEVICE void take_block(q_tile q, k_tile k, v_tile v,
                               const int64_t (&addend_starts)[CVD_MAX_ADDENDS], int first_key)
    {
        const int count = a.k.m.rows - first_key;
        count >= KEYS ? multiply_keys(q, k, KEYS) : multiply_keys(q, k, count);
        add_addends(addend_starts, first_key, count);
        if (count < KEYS)
            hide_keys_from(count);
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; i++)
            soften_row(i / 2, i % 2);
        count >= KEYS ? multiply_values(v, KEYS) : multiply_values(v, count);
    }

    CVD_DEVICE void finish(out_tile out)
    {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
#pragma unroll
            for (int h = 0; h < 2; h++) {
                float all = total[s][h] + __shfl_xor_sync(~0U, total[s][h], 1);
                all += __shfl_xor_sync(~0U, all, 2);
                const bool blind = a.guarded && !(all > 0);
                const float gain = 1 / all;
#pragma unroll
                for (int i = 0; i < WIDTH / 4; i++) {
                    float &sum = sums[s][i / 2][2 * h + i % 2];
                    sum = blind ? 0 : sum * gain;
                }
            }
#pragma unroll
            for (int j = 0; j < WIDTH / 8; j++)
                out.put(sums[s][j], row + 16 * s, 8 * j, a.activation);
        }
    }
};

#endif

/* Reads    QUERIES queries of one head, and its keys and values in blocks, through shared memory.
 *          Addends are read straight into registers.
 * Writes   those queries' outputs, through the shared memory that held them.
 * Threads  four warps, each with a quarter of the queries.
 * Needs    heads of at most DEPTH and WIDTH features, which it pads with zeros. */
template <class T, int DEPTH, int WIDTH, int QUERIES>
__global__ void __launch_bounds__(CVD_MATRIX_THREADS, QUERIES == 64 && WIDTH <= 64 ? 4 : 2)
    cvd_mma_attention([[maybe_unused]] const __grid_constant__ cvd_attention_tiling a)
{
#if __CUDA_ARCH__ >= 800
    extern __shared__ __align__(16) uint8_t shared[];
    using warp = warp_attention<T, DEPTH, WIDTH, QUERIES>;
    using k_tile = typename warp::k_tile;
    using v_tile = typename warp::v_tile;
    const typename warp::q_tile q = {shared};
    const typename warp::out_tile out = {shared};
    const auto k_at = [&](int stage) {
        return k_tile{shared + out.BYTES + stage * (k_tile::BYTES + v_tile::BYTES)};
    };
    const auto v_at = [&](int stage) { return v_tile{k_at(stage).data + k_tile::BYTES}; };

    const cvd_block_place place(a.grid);
    const int64_t k_start = place.start(a.k.m), v_start = place.start(a.v.m),
                  out_start = place.start(a.out.m);
    const int64_t addend_starts[] = {place.start(a.addends[0].m), place.start(a.addends[1].m)};
    warp own(a, place.down * QUERIES);
    const bool has_queries = own.top + own.row < a.q.m.rows;
    cvd_await_inputs();
    q.load(a.q, place.start(a.q.m), own.top, 0);
    cvd_pipeline((a.k.m.rows + CVD_KEY_BLOCK - 1) / CVD_KEY_BLOCK, a.grid.stages,
                 [&](int step, int stage) {
                     k_at(stage).load(a.k, k_start, step * CVD_KEY_BLOCK, 0);
                     v_at(stage).load(a.v, v_start, step * CVD_KEY_BLOCK, 0);
                 },
                 [&](int step, int stage) {
                     if (has_queries)
                         own.take_block(q, k_at(stage), v_at(stage), addend_starts,
                                        step * CVD_KEY_BLOCK);
                 });
    __syncwarp(); /* A warp overwrites only its own queries. */
    if (has_queries)
        own.finish(out);
    __syncthreads();
    out.store(a.out, out_start, own.top, 0);
#endif
}

using call = cvd_kernel_call<cvd_attention_tiling>;
using kernel = void (*)(cvd_attention_tiling);

template <class T>
kernel kernel_at(int tile)
{
#define KERNEL(...) cvd_mma_attention<T, __VA_ARGS__>,
    static const kernel kernels[] = {CVD_ATTENTION_TILES(KERNEL)};
    return kernels[tile];
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    cvd_attention attention;
    CVD_TRY(cvd_attention_locate(&attention, step, binding, type, err));
    const cvd_attention_tiling t = cvd_attention_make_tiling(&attention, config);
    const kernel chosen = CVD_KERNEL_FOR(kernel_at, type)(t.tile);
    *static_cast<call *>(state) = {t, chosen, unsigned(t.grid.blocks), CVD_MATRIX_THREADS,
                                   unsigned(t.grid.shared_bytes)};
    return cvd_allow_shared_memory(chosen, CVD_MATRIX_SHARED_BYTES, binding->stream->device, err);
}

} // namespace

const cvd_algorithm cvd_cuda_mma_attention = {
    .name = "mma_attention",
    .revision = 1,
    .ops = 1U << CVD_OP_ATTENTION,
    .takes = CVD_TAKES_UNQUANTISED, /* a mask may be in fp32 */
    .refusal = cvd_refusal_on_gpu<cvd_attention_refusal>,
    .configs = cvd_configs_on_gpu<cvd_attention_configs>,
    .state_bytes = sizeof(call),
    .bind = bind,
    .run = call::run,
};
