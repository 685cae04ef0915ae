#include "attention/tiling.h"

#include "base/arith.h"

#include <limits.h>
#include <stdlib.h>

enum { TILE, STAGES }; /* a configuration's numbers */
enum { MOST_STAGES = 3, SMALL_SIDE = 64, LARGE_SIDE = 128 };

static const struct {
    int depth, width, queries;
} attention_tiles[] = {
#define TILE_ROW(depth, width, queries) {depth, width, queries},
    CVD_ATTENTION_TILES(TILE_ROW)};

static int bytes_of(const cvd_matrices *m)
{
    return (int)cvd_dtype_bytes(m->type);
}

static bool rows_are_aligned(const cvd_matrices *m, int bytes)
{
    int64_t bits = m->start | m->row_stride;
    for (int loop = 0; loop < CVD_MAX_STACK_LOOPS; loop++)
        bits |= m->strides[loop];
    return m->column_stride == 1 && bits % (bytes / bytes_of(m)) == 0;
}

static cvd_tiled_matrices tiled(cvd_matrices m)
{
    const bool offsets_fit = llabs(m.row_stride) < INT_MAX / (2 * LARGE_SIDE);
    return (cvd_tiled_matrices){m, offsets_fit && rows_are_aligned(&m, 16) ? 16
                                   : rows_are_aligned(&m, 8)               ? 8
                                                                           : 0};
}

static cvd_matrix_grid make_grid(const cvd_stack *stack, int64_t down, int64_t across, int stages)
{
    cvd_matrix_grid grid = {.across = cvd_divisor_make((int)across),
                            .down = cvd_divisor_make((int)down),
                            .stack_rank = stack->rank,
                            .blocks = (int)(stack->count * down * across),
                            .stages = stages};
    for (int loop = 0; loop < stack->rank; loop++)
        grid.stack[loop] = cvd_divisor_make(stack->sizes[loop]);
    return grid;
}

/* Constants are converted to the precision's type when they are bound. */
static bool adopt_type(cvd_matrices *m, const cvd_step *step)
{
    m->type = m->in_weights ? cvd_precision_storage(step->precision) : m->type;
    return m->type == cvd_precision_storage(step->precision);
}

static const char *refusal(const cvd_step *step, const cvd_gpu *gpu, bool one_type, int64_t blocks)
{
    return step->node_count != 1         ? "runs one layer at a time"
           : gpu->major < 8              ? "needs compute capability 8.0"
           : step->precision == CVD_FP32 ? "tensor cores have no fp32"
           : !one_type                   ? "needs its factors and its output in one type"
           : blocks > INT_MAX            ? "has too many tiles"
                                         : NULL;
}

/* The cycles that a multiprocessor spends on moving this many elements of an operand. */
static double transfer_cycles(const cvd_tiled_matrices *x, double elements)
{
    const double bytes_per_cycle = 40, lone_element_cycles = 0.5;
    return elements * (x->vector_bytes ? bytes_of(&x->m) / bytes_per_cycle : lone_element_cycles);
}

/* What one block costs. A multiprocessor overlaps its blocks' waits, but not their work. */
typedef struct {
    double multiply_adds, other_cycles, transfer_cycles;
    int steps, most_resident;
} block_cost;

static double estimate_s(const cvd_step *step, const cvd_gpu *gpu, const cvd_matrix_grid *grid,
                         block_cost cost)
{
    const double load_cycles = 700, edge_cycles = 1500, lone_block_slowdown = 1.7;
    const double per_cycle = step->precision == CVD_TF32 ? 450 : 1200;
    const double math = cost.multiply_adds / per_cycle + cost.other_cycles;
    const double work = fmax(math, cost.transfer_cycles);
    const double alone = lone_block_slowdown * work, loads = cost.steps * load_cycles;
    const double latency =
        edge_cycles +
        (grid->stages == 1 ? alone + loads : fmax(alone, loads / (grid->stages - 1)) + load_cycles);
    const double blocks = cvd_gpu_busiest_blocks(gpu, grid->blocks);
    const double resident = fmin(cost.most_resident, cvd_gpu_blocks_by_memory(grid->shared_bytes));
    const double cycles = blocks * work + ceil(blocks / resident) * (latency - work);
    return CVD_GPU_LAUNCH_S + fmax(cycles, cvd_gpu_uncached_cycles(step)) / CVD_GPU_CLOCK_HZ;
}

/* A single stage overlaps nothing, so it is for one step alone, or if two would not fit. */
static bool is_sensible(const cvd_matrix_grid *grid, int steps, int stage_bytes)
{
    return grid->shared_bytes <= CVD_MATRIX_SHARED_BYTES && grid->stages <= steps &&
           (grid->stages > 1 || steps == 1 ||
            grid->shared_bytes + stage_bytes > CVD_MATRIX_SHARED_BYTES);
}

/* m is [lines][inner]. */
static cvd_tiled_matrices tiled_factor(cvd_matrices m, bool *transposed)
{
    *transposed = m.row_stride == 1 && m.column_stride != 1;
    return tiled(*transposed ? cvd_matrices_transposed(m) : m);
}

static int matmul_stage_bytes(int side)
{
    return 2 * side * (CVD_MATMUL_STEP_BYTES + CVD_ROW_PADDING_BYTES);
}

cvd_matmul_tiling cvd_matmul_make_tiling(const cvd_matmul *product, const cvd_config *config)
{
    const cvd_matmul p = product->out.row_stride == 1 ? cvd_matmul_transposed(product) : *product;
    const int side = config->numbers[TILE], stages = config->numbers[STAGES];
    cvd_matmul_tiling t = {.out = tiled(p.out),
                           .side = side,
                           .inner = p.x.columns,
                           .activation = p.activation,
                           .grid = make_grid(&p.stack, cvd_ceil_div(p.out.rows, side),
                                             cvd_ceil_div(p.out.columns, side), stages)};
    t.x = tiled_factor(p.x, &t.x_transposed);
    t.y = tiled_factor(cvd_matrices_transposed(p.y), &t.y_transposed);
    const int output_bytes = side * (side * bytes_of(&p.out) + CVD_ROW_PADDING_BYTES);
    t.grid.shared_bytes = (int)cvd_max((int64_t)stages * matmul_stage_bytes(side), output_bytes);
    return t;
}

static bool describe_matmul(const cvd_step *step, cvd_matmul *out)
{
    *out = cvd_matmul_describe(step);
    return adopt_type(&out->x, step) && adopt_type(&out->y, step) && adopt_type(&out->out, step);
}

const char *cvd_matmul_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_matmul p;
    const bool one_type = describe_matmul(step, &p);
    return refusal(step, gpu, one_type,
                   p.stack.count * cvd_ceil_div(p.out.rows, SMALL_SIDE) *
                       cvd_ceil_div(p.out.columns, SMALL_SIDE));
}

size_t cvd_matmul_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    cvd_matmul p;
    describe_matmul(step, &p);
    const int steps = (int)cvd_ceil_div(p.x.columns, CVD_MATMUL_STEP_BYTES / bytes_of(&p.x));
    const double inner = (double)cvd_round_up(p.x.columns, 16);
    const int largest = cvd_min(p.out.rows, p.out.columns) > SMALL_SIDE ? LARGE_SIDE : SMALL_SIDE;
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int side = SMALL_SIDE; side <= largest; side *= 2) {
        for (int stages = 1; stages <= MOST_STAGES; stages++) {
            cvd_config config = {.numbers = {[TILE] = side, [STAGES] = stages}};
            const cvd_matmul_tiling t = cvd_matmul_make_tiling(&p, &config);
            if (!is_sensible(&t.grid, steps, matmul_stage_bytes(side)))
                continue;
            const double rows = fmin(side, t.out.m.rows), columns = fmin(side, t.out.m.columns);
            const block_cost cost = {.multiply_adds = inner * side * side,
                                     .transfer_cycles = transfer_cycles(&t.x, rows * inner) +
                                                        transfer_cycles(&t.y, columns * inner) +
                                                        transfer_cycles(&t.out, rows * columns),
                                     .steps = steps,
                                     .most_resident = side == SMALL_SIDE ? 5 : 2};
            cvd_config_print(&config, "tile=%dx%d stages=%d", side, side, stages);
            config.estimate_s = estimate_s(step, gpu, &t.grid, cost);
            cvd_config_rank(&list, &config);
        }
    }
    return list.count;
}

static int attention_stage_bytes(const cvd_attention *a, int tile)
{
    const int features = attention_tiles[tile].depth + attention_tiles[tile].width;
    return CVD_KEY_BLOCK * (features * bytes_of(&a->q) + 2 * CVD_ROW_PADDING_BYTES);
}

cvd_attention_tiling cvd_attention_make_tiling(const cvd_attention *a, const cvd_config *config)
{
    const int tile = config->numbers[TILE], stages = config->numbers[STAGES];
    const int queries = attention_tiles[tile].queries;
    cvd_attention_tiling t = {
        .q = tiled(a->q),
        .k = tiled(a->k),
        .v = tiled(a->v),
        .out = tiled(a->out),
        .addend_count = a->addend_count,
        .tile = tile,
        .scale = a->scale,
        .guarded = a->guarded,
        .activation = a->activation,
        .grid = make_grid(&a->stack, cvd_ceil_div(a->q.rows, queries), 1, stages)};
    for (int i = 0; i < a->addend_count; i++) {
        const int pair_bytes = 2 * bytes_of(&a->addends[i]);
        t.addends[i] = (cvd_tiled_matrices){
            a->addends[i], rows_are_aligned(&a->addends[i], pair_bytes) ? pair_bytes : 0};
    }
    /* The output passes through the queries' memory, and no tile is deeper than it is wide. */
    t.grid.shared_bytes =
        queries * (attention_tiles[tile].width * bytes_of(&a->q) + CVD_ROW_PADDING_BYTES) +
        stages * attention_stage_bytes(a, tile);
    return t;
}

static bool describe_attention(const cvd_step *step, cvd_attention *out)
{
    *out = cvd_attention_describe(step);
    bool suits = adopt_type(&out->q, step) && adopt_type(&out->k, step) &&
                 adopt_type(&out->v, step) && adopt_type(&out->out, step);
    for (int i = 0; i < out->addend_count; i++)
        suits &= out->addends[i].type == CVD_F32 || out->addends[i].type == out->q.type;
    return suits;
}

/* The number of tiles if the heads are too large for all of them. */
static int first_tile_for(const cvd_attention *a)
{
    int tile = 0;
    while (tile < (int)CVD_COUNT(attention_tiles) && (attention_tiles[tile].depth < a->q.columns ||
                                                      attention_tiles[tile].width < a->v.columns))
        tile++;
    return tile;
}

const char *cvd_attention_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_attention a;
    const bool one_type = describe_attention(step, &a);
    if (first_tile_for(&a) == CVD_COUNT(attention_tiles))
        return "takes heads of up to 128 features";
    return refusal(step, gpu, one_type, a.stack.count * cvd_ceil_div(a.q.rows, SMALL_SIDE));
}

static block_cost attention_cost(const cvd_attention_tiling *t)
{
    const double score_cycles = 0.07, addend_cycles = 0.08;
    const int tile_queries = attention_tiles[t->tile].queries,
              width = attention_tiles[t->tile].width;
    const double queries = fmin(tile_queries, t->q.m.rows), keys = t->k.m.rows;
    const double scores = (double)tile_queries * (double)cvd_round_up(t->k.m.rows, 16);
    /* With one fragment of queries to a warp, reading shared memory takes longer than multiplying.
     */
    const double rereading = tile_queries == SMALL_SIDE ? 1.25 : 1;
    return (block_cost){.multiply_adds =
                            scores * (attention_tiles[t->tile].depth + width) * rereading,
                        .other_cycles = scores * (score_cycles + addend_cycles * t->addend_count),
                        .transfer_cycles = transfer_cycles(&t->q, queries * t->q.m.columns) +
                                           transfer_cycles(&t->k, keys * t->k.m.columns) +
                                           transfer_cycles(&t->v, keys * t->v.m.columns) +
                                           transfer_cycles(&t->out, queries * t->v.m.columns),
                        .steps = (int)cvd_ceil_div(t->k.m.rows, CVD_KEY_BLOCK),
                        .most_resident = tile_queries == SMALL_SIDE && width <= 64 ? 4 : 2};
}

size_t cvd_attention_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    cvd_attention a;
    describe_attention(step, &a);
    const int first = first_tile_for(&a);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int tile = first; tile < (int)CVD_COUNT(attention_tiles); tile++) {
        if (attention_tiles[tile].depth != attention_tiles[first].depth ||
            attention_tiles[tile].width != attention_tiles[first].width ||
            (tile > first && a.q.rows <= SMALL_SIDE))
            break;
        for (int stages = 1; stages <= MOST_STAGES; stages++) {
            cvd_config config = {.numbers = {[TILE] = tile, [STAGES] = stages}};
            const cvd_attention_tiling t = cvd_attention_make_tiling(&a, &config);
            const block_cost cost = attention_cost(&t);
            if (!is_sensible(&t.grid, cost.steps, attention_stage_bytes(&a, tile)))
                continue;
            cvd_config_print(&config, "queries=%d stages=%d", attention_tiles[tile].queries,
                             stages);
            config.estimate_s = estimate_s(step, gpu, &t.grid, cost);
            cvd_config_rank(&list, &config);
        }
    }
    return list.count;
}
