#include "conv/hopper/chain/tiling.h"

#include "base/arith.h"
#include "runtime/table.h"

#include <assert.h>
#include <math.h>
#include <string.h>

typedef struct {
    int warpgroups, head_columns, tail_columns;
} tile_shape;

#define SHAPE(...) {__VA_ARGS__},
static const tile_shape shapes[] = {CVD_CHAIN_TILES(SHAPE) CVD_CHAIN_QUANT_TILES(SHAPE)};

enum { MOST_INPUT_STEPS = 16, MOST_CHUNKS = 256, MOST_RESIDENT_SLOTS = 32 };

typedef struct {
    int kernel, stages, patches, buffers, inputs, resident, eager;
    int blocks; /* that could share a multiprocessor's shared memory */
} chain_choice;

typedef struct {
    cvd_chain chain;
    const cvd_step *step;
    const cvd_gpu *gpu;
} problem;

bool cvd_step_chain(const cvd_step *step, cvd_chain *out)
{
    *out = (cvd_chain){0};
    const cvd_fused_gemm *head = &out->head, *middle = &out->middle, *tail = &out->tail;
    if (!cvd_step_matches(step, cvd_offer_chain) ||
        !cvd_fused_gemm_giving(step, step->nodes[step->node_count - 1].output, &out->tail) ||
        !cvd_fused_gemm_giving(step, tail->sources[0].value, &out->middle))
        return false;
    out->has_head = cvd_fused_gemm_giving(step, middle->sources[0].value, &out->head);
    return (head->nodes | middle->nodes | tail->nodes) == (1U << step->node_count) - 1 &&
           cvd_conv_is_pointwise(&middle->sources[0].conv) &&
           cvd_conv_is_pointwise(&tail->sources[0].conv);
}

static int columns(const cvd_fused_gemm *gemm)
{
    return cvd_swizzled_rows(gemm->sources[0].conv.k);
}

static bool suits(int kernel, const cvd_chain *chain)
{
    const tile_shape *shape = &shapes[kernel];
    if ((kernel >= CVD_CHAIN_FIRST_QUANT_KERNEL) != chain->middle.quantised ||
        (CVD_CHAIN_HEAD_SLICES(shape->head_columns, chain->middle.quantised) == 2 &&
         chain->head.sources[0].conv.c > CVD_TILE_ROW_BYTES / 2))
        return false;
    const int slot_rows = CVD_CHAIN_SLOT_ROWS(shape->head_columns, shape->tail_columns);
    return shape->head_columns == (chain->has_head ? columns(&chain->head) : 0) &&
           shape->tail_columns == cvd_round_up(columns(&chain->tail), slot_rows) &&
           (chain->has_head || shape->tail_columns == columns(&chain->tail));
}

static cvd_igemm_tiling outline(const problem *p, const cvd_fused_gemm *gemm, int rows, int slices)
{
    cvd_igemm_tiling tiling = {.tile_rows = rows, .tile_columns = columns(gemm), .slices = slices};
    cvd_igemm_count(&tiling, gemm);
    cvd_igemm_set_grid(&tiling, gemm, cvd_min(tiling.row_tiles, p->gpu->multiprocessors));
    return tiling;
}

static cvd_chain_tiling lay_out(const problem *p, const chain_choice *choice)
{
    const cvd_chain *chain = &p->chain;
    const tile_shape *shape = &shapes[choice->kernel];
    const int rows = 64 * shape->warpgroups, tile_bytes = rows * CVD_TILE_ROW_BYTES;
    const int slot_rows = CVD_CHAIN_SLOT_ROWS(shape->head_columns, shape->tail_columns);
    cvd_chain_tiling tiling = {.middle = outline(p, &chain->middle, rows, 0),
                               .tail = outline(p, &chain->tail, rows, 0)};
    cvd_igemm_tiling *front = &tiling.front;
    *front = chain->has_head
                 ? outline(p, &chain->head, rows,
                           CVD_CHAIN_HEAD_SLICES(shape->head_columns, chain->middle.quantised))
                 : tiling.middle;

    cvd_chain_layout *layout = &tiling.layout;
    layout->chunks = columns(&chain->middle) / CVD_CHAIN_CHUNK;
    layout->tail_bands = columns(&chain->tail) / CVD_CHAIN_CHUNK;
    layout->input_steps =
        tiling.middle.steps - (chain->has_head ? chain->middle.sources[0].blocks : 0);
    layout->inputs = choice->inputs;
    layout->width = cvd_divisor_make(chain->tail.sources[0].conv.q);
    layout->height = cvd_divisor_make(chain->tail.sources[0].conv.p);
    const int chunk_slots =
        chain->has_head + (int)cvd_ceil_div(layout->input_steps, slot_rows / CVD_CHAIN_CHUNK);
    layout->tile_slots = (chain->has_head ? front->steps : 0) + layout->chunks * chunk_slots +
                         tiling.tail.steps * (shape->tail_columns / slot_rows);

    front->choice = (cvd_igemm_choice){.kernel = choice->kernel,
                                       .split = 1,
                                       .stages = choice->stages,
                                       .patches = choice->patches,
                                       .buffers = choice->buffers,
                                       .resident = choice->resident,
                                       .eager = choice->eager};
    front->threads = 128 * (shape->warpgroups + 1);
    const int slots =
        choice->resident ? (int)cvd_min(layout->tile_slots, MOST_RESIDENT_SLOTS) : choice->stages;
    front->weights_offset = choice->patches * front->patch_rows * CVD_TILE_ROW_BYTES;
    layout->inputs_offset = front->weights_offset + slots * slot_rows * CVD_TILE_ROW_BYTES;
    front->output_offset =
        layout->inputs_offset + choice->inputs * layout->input_steps * tile_bytes;
    front->barrier_offset =
        front->output_offset + choice->buffers * cvd_igemm_buffer_bytes(&chain->tail, rows);
    front->shared_bytes = front->barrier_offset + CVD_CHAIN_BARRIER_BYTES;
    return tiling;
}

/* Two blocks must each take less than half of shared memory. Then, with programmatic dependent
 * launch, one can start beside a kernel that cvd_igemm_spread has given just over half. */
static bool fits(const problem *p, const chain_choice *choice)
{
    return lay_out(p, choice).front.shared_bytes + CVD_HOPPER_BLOCK_RESERVE_BYTES <=
           CVD_HOPPER_SHARED_BYTES / choice->blocks - (choice->blocks > 1);
}

/* Raises *field, a member of *choice, toward limit for as long as shared memory lasts. */
static void grow(const problem *p, chain_choice *choice, int *field, int64_t limit)
{
    for (; *field < limit; ++*field) {
        ++*field;
        const bool room = fits(p, choice);
        --*field;
        if (!room)
            return;
    }
}

static bool buffers_middle(const problem *p)
{
    const cvd_epilogue *epilogue = &p->chain.middle.epilogue;
    return epilogue->residual != CVD_NO_VALUE ||
           p->step->values[epilogue->output].role == CVD_VALUE_OUTPUT;
}

/* Divides shared memory among the weight ring, the inputs and the output buffers; false if even the
 * smallest layout does not fit. The ring grows to `depth` slots before the buffers grow. */
static bool share_memory(const problem *p, chain_choice *choice, int depth)
{
    const cvd_chain_tiling tiling = lay_out(p, choice);
    const cvd_chain_layout *layout = &tiling.layout;
    const int64_t tiles = cvd_ceil_div(tiling.front.row_tiles, tiling.front.grid);
    const int64_t bands = layout->tail_bands + (buffers_middle(p) ? layout->chunks : 0);
    const int64_t stages =
        choice->resident ? 0 : cvd_min(CVD_IGEMM_MAX_STAGES, tiles * layout->tile_slots);
    const int64_t buffers = cvd_min(CVD_IGEMM_MAX_BUFFERS, tiles * bands);

    choice->stages = (int)cvd_min(stages, 3);
    choice->buffers = (int)cvd_min(buffers, 2);
    choice->patches = p->chain.has_head;
    choice->inputs = 1;
    if (!fits(p, choice))
        return false;
    if (p->chain.has_head)
        grow(p, choice, &choice->patches, cvd_min(tiling.front.channel_blocks, 2));
    grow(p, choice, &choice->stages, cvd_min(stages, depth));
    grow(p, choice, &choice->buffers, cvd_min(buffers, buffers_middle(p) ? 4 : 2));
    if (layout->input_steps > 0)
        grow(p, choice, &choice->inputs, cvd_min(tiles, CVD_CHAIN_MAX_INPUTS));
    grow(p, choice, &choice->buffers, buffers_middle(p) ? buffers : cvd_min(buffers, bands));
    grow(p, choice, &choice->stages, stages);
    return true;
}

/* One warpgroup alternates between main loop and epilogue; several hide each other's epilogues. */
static double estimate_s(const problem *p, const cvd_chain_tiling *tiling)
{
    const cvd_igemm_tiling *front = &tiling->front;
    const tile_shape *shape = &shapes[front->choice.kernel];
    const double head_steps = p->chain.has_head ? front->steps : 0, chunks = tiling->layout.chunks;
    const double weight_rows = head_steps * shape->head_columns * front->slices / 4 +
                               chunks * tiling->middle.steps * 64 +
                               (double)tiling->tail.steps * shape->tail_columns;
    const bool activates = cvd_epilogue_activates(&p->chain.middle.epilogue);
    const double multiplying = 2.4 * weight_rows;
    const double finishing =
        chunks * (activates ? 750 : 450) + tiling->layout.tail_bands * 300 + 800;
    const double fetching = front->choice.resident ? 0 : weight_rows * CVD_TILE_ROW_BYTES / 40;
    const double tile_cycles = fmax(
        fmax(shape->warpgroups * multiplying + finishing / 2, multiplying + finishing), fetching);
    const double busy_s =
        ceil((double)front->row_tiles / front->grid) * tile_cycles / CVD_GPU_CLOCK_HZ;
    const double memory_s = cvd_step_bytes(p->step) / CVD_GPU_MEMORY_BYTES_PER_S;
    return 1.5 * CVD_GPU_LAUNCH_S + cbrt(pow(busy_s, 3) + pow(memory_s, 3));
}

/* "tile=192 stages=4 patches=1 inputs=2 buffers=3": a block's pixels, the slots of the weight ring
 * (or "resident" if all weights are loaded once), the head's and the middle's input tiles in
 * flight, and the output buffers. "eager" lets the next kernel launch at once. */
static void offer(const problem *p, chain_choice choice, int depth, cvd_config_list *list)
{
    if (!share_memory(p, &choice, depth))
        return;
    const cvd_chain_tiling tiling = lay_out(p, &choice);
    const bool one_wave = tiling.front.row_tiles == tiling.front.grid;
    if (choice.blocks > 1 && !one_wave) /* leaving room for the next kernel gains too little */
        return;
    choice.eager = 2 * tiling.front.grid <= p->gpu->multiprocessors;

    cvd_config config = {.estimate_s = estimate_s(p, &tiling)};
    static_assert(sizeof choice <= sizeof config.numbers, "the choice travels in numbers");
    memcpy(config.numbers, &choice, sizeof choice);
    cvd_config_print(&config, choice.resident ? "tile=%d resident" : "tile=%d stages=%d",
                     tiling.front.tile_rows, choice.stages);
    cvd_config_print(&config, " patches=%d inputs=%d buffers=%d%s", choice.patches, choice.inputs,
                     choice.buffers, choice.eager ? " eager" : "");
    cvd_config_append(list, &config);
}

static problem describe(const cvd_step *step, const cvd_gpu *gpu)
{
    problem p = {.step = step, .gpu = gpu};
    cvd_step_chain(step, &p.chain);
    return p;
}

size_t cvd_chain_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS])
{
    static const int depths[] = {4, 8};
    const problem p = describe(step, gpu);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int kernel = 0; kernel < (int)CVD_COUNT(shapes); kernel++) {
        for (int blocks = 1; blocks <= 2 && suits(kernel, &p.chain); blocks++) {
            chain_choice choice = {.kernel = kernel, .blocks = blocks};
            for (size_t i = 0; i < CVD_COUNT(depths); i++)
                offer(&p, choice, depths[i], &list);
            choice.resident = 1;
            offer(&p, choice, 0, &list);
        }
    }
    return list.count;
}

static const char *quant_refusal(const cvd_chain *chain)
{
    const cvd_conv *head = &chain->head.sources[0].conv;
    if (!chain->middle.requant.relu_only || !chain->tail.requant.relu_only ||
        (chain->has_head && !chain->head.requant.relu_only))
        return "in 8 bits, needs all tensors in uint8 or all in E4M3, and only ReLUs as "
               "activations";
    if (chain->has_head && columns(&chain->head) == 64 && (head->r != 3 || head->s != 3))
        return "in 8 bits, a first layer of up to 64 filters must be a 3x3";
    if ((chain->middle.sources[0].conv.k | chain->tail.sources[0].conv.k) % 16 != 0 ||
        columns(&chain->middle) % (2 * CVD_CHAIN_CHUNK) != 0)
        return "in 8 bits, needs filter counts that divide by 16, and pairs of 64 in the middle";
    return NULL;
}

const char *cvd_chain_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_chain chain;
    if (!cvd_step_chain(step, &chain))
        return "is for two 1x1 convolutions in a row";
    const char *refusal = cvd_igemm_gemm_refusal(&chain.middle, gpu, CVD_IGEMM_IM2COL);
    if (!refusal)
        refusal = cvd_igemm_gemm_refusal(&chain.tail, gpu, CVD_IGEMM_IM2COL);
    if (!refusal && chain.has_head)
        refusal = cvd_igemm_gemm_refusal(&chain.head, gpu, CVD_IGEMM_HALO);
    if (!refusal && cvd_precision_is_quantised(step->precision))
        refusal = quant_refusal(&chain);
    if (refusal)
        return refusal;
    if (cvd_precision_storage(step->precision) != CVD_F16)
        return "passes results on in fp16 or 8 bits";
    if ((chain.middle.sources[0].conv.k | chain.tail.sources[0].conv.k) % 8 != 0)
        return "needs filter counts that divide by 8";
    cvd_config configs[CVD_MAX_CONFIGS];
    if (cvd_fused_gemm_steps(&chain.middle) > MOST_INPUT_STEPS ||
        cvd_fused_gemm_steps(&chain.tail) > MOST_CHUNKS ||
        cvd_chain_configs(step, gpu, configs) == 0)
        return "has too many channels to keep a tile on the chip";
    return NULL;
}

cvd_chain_tiling cvd_chain_make_tiling(const cvd_step *step, const cvd_gpu *gpu,
                                       const cvd_config *config)
{
    const problem p = describe(step, gpu);
    chain_choice choice;
    memcpy(&choice, config->numbers, sizeof choice);
    return lay_out(&p, &choice);
}
