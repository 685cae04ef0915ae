#include "conv/hopper/squeeze_excite/tiling.h"

#include "backend/element.h"
#include "base/arith.h"
#include "graph/activation.h"
#include "runtime/table.h"

#include <math.h>
#include <string.h>

enum { PACK_BYTES = 16, WARP_SHIFT = 5, FEWEST_THREADS = 256, MOST_CONFIGS = 16 };
enum { MOST_CHANNELS = 1 << 14, MOST_FILTERS = 1 << 10, MOST_IMAGE_ELEMENTS = 1 << 28 };
enum { LARGEST_CLUSTER = 16 };

/* With this many multiprocessors in at most eight groups, one group holds the largest cluster. */
enum { WHOLE_CARD = 128 };

typedef struct {
    int blocks, slices, threads, kept_rounds;
} choice;

static bool is_one_pixel(const cvd_view *view)
{
    return view->dims[CVD_H] == 1 && view->dims[CVD_W] == 1;
}

/* Reads a convolution and its activation from node *next on; false unless it is a plain GEMM. */
static bool take_layer(const cvd_step *step, int *next, cvd_excite_layer *out)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[*next]);
    *out =
        (cvd_excite_layer){.node = *next, .function.kind = CVD_FN_COPY, .before = conv.activation};
    const cvd_node *map = &step->nodes[++*next];
    if (cvd_operation_is_activation(&map->operation)) {
        out->function = map->operation.map.function;
        out->after = map->operation.activation;
        ++*next;
    }
    const cvd_view *result = cvd_node_output(step, &step->nodes[*next - 1]);
    return cvd_conv_is_pointwise(&conv) && conv.groups == 1 && is_one_pixel(result) &&
           result->dims[CVD_C] == conv.k;
}

static bool take_layers(const cvd_step *step, cvd_excite_tiling *tiling)
{
    const cvd_node *pool = &step->nodes[0], *multiply = &step->nodes[step->node_count - 1];
    const cvd_view *x = cvd_node_input(step, pool, 0), *y = cvd_node_output(step, multiply);
    int next = 1;
    return cvd_step_matches(step, cvd_offer_squeeze_excite) &&
           pool->operation.activation == CVD_ACTIVATION_NONE &&
           take_layer(step, &next, &tiling->reduce) && take_layer(step, &next, &tiling->expand) &&
           memcmp(x->dims, y->dims, sizeof x->dims) == 0 &&
           (multiply->operation.map.nest.per_image || x->dims[CVD_N] == 1) &&
           cvd_node_output(step, multiply - 1)->dims[CVD_C] == x->dims[CVD_C];
}

/* Fills in what no choice changes, or says why it cannot. */
static const char *describe(const cvd_step *step, cvd_excite_tiling *tiling)
{
    *tiling = (cvd_excite_tiling){0};
    if (!take_layers(step, tiling))
        return "is for a global average, two 1x1 convolutions of it and a product with the result";
    const unsigned long long known = CVD_EXCITE_FUNCTIONS | 1ULL << CVD_FN_COPY;
    if (!(known >> tiling->reduce.function.kind & known >> tiling->expand.function.kind & 1))
        return "lacks one of these activations";

    const cvd_node *multiply = &step->nodes[step->node_count - 1];
    const cvd_view *x = cvd_node_input(step, &step->nodes[0], 0);
    const cvd_view *y = cvd_node_output(step, multiply);
    const int width = PACK_BYTES / (int)cvd_dtype_bytes(x->type);
    if (x->dims[CVD_C] % width || x->strides[CVD_W] % width || y->strides[CVD_W] % width)
        return "needs channels and pitches that are multiples of 16 bytes";
    tiling->filters = step->nodes[tiling->reduce.node].operation.conv.filters;
    if (x->dims[CVD_C] > MOST_CHANNELS || tiling->filters > MOST_FILTERS ||
        cvd_max(x->strides[CVD_N], y->strides[CVD_N]) > MOST_IMAGE_ELEMENTS ||
        x->dims[CVD_N] > INT32_MAX / LARGEST_CLUSTER)
        return "the tensors are too large for one cluster per image";
    tiling->type = x->type;
    tiling->width = width;
    tiling->images = (int)x->dims[CVD_N];
    tiling->pixels = (int)(x->dims[CVD_H] * x->dims[CVD_W]);
    tiling->packs = (int)x->dims[CVD_C] / width;
    tiling->x_pitch = (int)x->strides[CVD_W];
    tiling->y_pitch = (int)y->strides[CVD_W];
    tiling->hidden = (int)cvd_round_up(tiling->filters, width);
    tiling->activation = multiply->operation.activation;
    tiling->reduce_pitch = tiling->hidden | 1;
    tiling->expand_pitch = (tiling->hidden / width) | 1;
    return NULL;
}

/* The logarithm of the most lanes of a warp that each item can have, and has terms for. */
static int team_shift(int items, int terms, int threads)
{
    int shift = 0;
    while (shift < WARP_SHIFT && items << (shift + 1) <= threads && 1 << shift < terms)
        shift++;
    return shift;
}

static cvd_excite_memory lay_out(const cvd_excite_tiling *tiling)
{
    const int channels = tiling->block_packs * tiling->width, float_bytes = sizeof(float);
    cvd_excite_memory at = {.reduce = PACK_BYTES};
    at.expand = at.reduce + tiling->block_packs * tiling->reduce_pitch * PACK_BYTES;
    at.reduce_bias = at.expand + channels * tiling->expand_pitch * PACK_BYTES;
    at.expand_bias = at.reduce_bias + tiling->hidden * float_bytes;
    at.row_sums = at.expand_bias + channels * float_bytes;
    at.channels = at.row_sums + tiling->rows * tiling->row_pitch * tiling->width * float_bytes;
    at.hidden = at.channels + channels * float_bytes;
    at.parts = at.hidden + tiling->hidden * float_bytes;
    at.kept = (int)cvd_round_up(at.parts + tiling->blocks * tiling->hidden * float_bytes, 128);
    at.end = at.kept + tiling->kept_rounds * tiling->threads * PACK_BYTES;
    return at;
}

/* False if a block has fewer threads than packs. */
static bool divide(cvd_excite_tiling *tiling, choice chosen)
{
    tiling->blocks = chosen.blocks;
    tiling->slices = chosen.slices;
    tiling->threads = chosen.threads;
    tiling->kept_rounds = chosen.kept_rounds;
    tiling->block_pixels = (int)cvd_ceil_div(tiling->pixels, chosen.blocks / chosen.slices);
    /* Two packs are a sector of memory, which blocks had better not share. */
    tiling->block_packs =
        (int)cvd_round_up(cvd_ceil_div(tiling->packs, chosen.slices), tiling->packs % 2 ? 1 : 2);
    if (tiling->block_packs > tiling->threads)
        return false;
    tiling->rows = (int)cvd_min(tiling->threads / tiling->block_packs, tiling->block_pixels);
    tiling->rounds = (int)cvd_ceil_div(tiling->block_pixels, tiling->rows);
    tiling->row_pitch = tiling->block_packs | 1;
    tiling->sum_shift =
        team_shift(tiling->block_packs * tiling->width / 4, tiling->rows, tiling->threads);
    tiling->reduce_shift = team_shift(tiling->hidden, tiling->block_packs, tiling->threads);
    tiling->memory = lay_out(tiling);
    return true;
}

/* Keeps as much of the input as lets `resident` blocks share a multiprocessor. */
static bool fit(cvd_excite_tiling *tiling, choice chosen, int resident)
{
    const int budget = CVD_HOPPER_SHARED_BYTES / resident - CVD_HOPPER_BLOCK_RESERVE_BYTES;
    if (!divide(tiling, chosen) || tiling->memory.end > budget)
        return false;
    chosen.kept_rounds =
        (int)cvd_min(tiling->rounds, (budget - tiling->memory.end) / (chosen.threads * PACK_BYTES));
    return divide(tiling, chosen);
}

static double estimate_s(const cvd_excite_tiling *tiling, const cvd_gpu *gpu)
{
    const double multiprocessor_bytes_per_s = 80e9, chain_s = 1.2e-6, exchange_s = 0.3e-6;
    const double kept_round_s = 0.02e-6, reread_round_s = 0.2e-6, barriers_s_per_thread = 2e-10;
    const int64_t resident = cvd_min(cvd_gpu_blocks_by_memory(tiling->memory.end),
                                     CVD_EXCITE_MOST_THREADS / tiling->threads);
    /* Large clusters cannot use every multiprocessor. */
    const double usable = gpu->multiprocessors * (tiling->blocks > 2 ? 0.88 : 1);
    const double turns = ceil((double)tiling->images * tiling->blocks / usable);
    const int reread_rounds = tiling->rounds - tiling->kept_rounds;

    const double run_bytes = (double)tiling->block_packs * PACK_BYTES;
    const double scatter = tiling->slices > 1 ? 1 + 32 / run_bytes : 1;
    const double passes = (2 + (double)reread_rounds / tiling->rounds) * scatter;
    const double weight_bytes = 2 * run_bytes * tiling->hidden;
    const double block_bytes = passes * run_bytes * tiling->block_pixels + weight_bytes;
    const double all_bytes = passes * tiling->images * tiling->pixels * tiling->packs * PACK_BYTES;
    const double latency_s = chain_s + (tiling->blocks > 1 ? exchange_s : 0) +
                             tiling->threads * barriers_s_per_thread +
                             tiling->kept_rounds * kept_round_s + reread_rounds * reread_round_s;
    return CVD_GPU_LAUNCH_S + ceil(turns / (double)resident) * latency_s +
           fmax(all_bytes / CVD_GPU_MEMORY_BYTES_PER_S,
                turns * block_bytes / multiprocessor_bytes_per_s);
}

/* The best way to slice the channels. Its estimate is infinite if there is none. Its text gives a
 * cluster's blocks as pixel ranges x channel slices, and how many rounds stay in shared memory. */
static cvd_config best_slicing(cvd_excite_tiling tiling, const cvd_gpu *gpu, int blocks,
                               int threads, int resident)
{
    cvd_config best = {.estimate_s = INFINITY};
    for (int slices = 1; slices <= blocks; slices *= 2) {
        if (slices > tiling.packs || blocks / slices > tiling.pixels ||
            !fit(&tiling, (choice){blocks, slices, threads, 0}, resident) ||
            estimate_s(&tiling, gpu) >= best.estimate_s)
            continue;
        best = (cvd_config){.numbers = {blocks, slices, threads, tiling.kept_rounds},
                            .estimate_s = estimate_s(&tiling, gpu)};
        cvd_config_print(&best, "blocks=%dx%d threads=%d kept=%d/%d", blocks / slices, slices,
                         threads, tiling.kept_rounds, tiling.rounds);
    }
    return best;
}

size_t cvd_excite_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    cvd_excite_tiling tiling;
    if (describe(step, &tiling))
        return 0;
    const int64_t most_blocks = gpu->multiprocessors >= WHOLE_CARD
                                    ? LARGEST_CLUSTER
                                    : cvd_min(CVD_PORTABLE_CLUSTER, gpu->multiprocessors);
    cvd_config_list list = {out, 0, MOST_CONFIGS};
    for (int blocks = 1; blocks <= most_blocks; blocks *= 2) {
        for (int threads = FEWEST_THREADS; threads <= CVD_EXCITE_MOST_THREADS; threads *= 2) {
            for (int resident = 1; resident <= CVD_EXCITE_MOST_THREADS / threads; resident *= 2) {
                const cvd_config config = best_slicing(tiling, gpu, blocks, threads, resident);
                if (isfinite(config.estimate_s))
                    cvd_config_rank(&list, &config);
            }
        }
    }
    return list.count;
}

const char *cvd_excite_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_excite_tiling tiling;
    const char *why = describe(step, &tiling);
    if (why)
        return why;
    if (!cvd_gpu_is_hopper(gpu))
        return "needs the clusters of a Hopper GPU";
    cvd_config configs[MOST_CONFIGS];
    return cvd_excite_configs(step, gpu, configs) ? NULL
                                                  : "its weights do not fit a cluster's memory";
}

cvd_excite_tiling cvd_excite_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const int *numbers = config->numbers;
    cvd_excite_tiling tiling;
    if (!describe(step, &tiling))
        divide(&tiling, (choice){numbers[0], numbers[1], numbers[2], numbers[3]});
    return tiling;
}

static void pack_reduce(void *packed, const float *weights, const void *context)
{
    const cvd_excite_tiling *tiling = context;
    const size_t width = (size_t)tiling->width, channels = (size_t)tiling->packs * width;
    for (size_t filter = 0; filter < (size_t)tiling->filters; filter++)
        for (size_t c = 0; c < channels; c++)
            cvd_element_put(packed, tiling->type,
                            (c / width * (size_t)tiling->reduce_pitch + filter) * width + c % width,
                            *weights++);
}

static void pack_expand(void *packed, const float *weights, const void *context)
{
    const cvd_excite_tiling *tiling = context;
    const size_t width = (size_t)tiling->width, channels = (size_t)tiling->packs * width;
    for (size_t c = 0; c < channels; c++)
        for (size_t filter = 0; filter < (size_t)tiling->filters; filter++)
            cvd_element_put(packed, tiling->type, c * (size_t)tiling->expand_pitch * width + filter,
                            *weights++);
}

cvd_packing cvd_pack_excite_reduce(const cvd_excite_tiling *tiling, const float *weights)
{
    return cvd_packing_make(weights, (size_t)(tiling->packs * tiling->reduce_pitch) * PACK_BYTES,
                            pack_reduce, tiling, "squeeze type %d", (int)tiling->type);
}

cvd_packing cvd_pack_excite_expand(const cvd_excite_tiling *tiling, const float *weights)
{
    return cvd_packing_make(
        weights, (size_t)(tiling->packs * tiling->width * tiling->expand_pitch) * PACK_BYTES,
        pack_expand, tiling, "excite type %d", (int)tiling->type);
}
