#include "ops/statistics/reduce_tiling.h"

#include "backend/formulas.h"
#include "base/arith.h"

enum { BLOCK_SHIFT = 8, KEPT_CONFIGS = 6, LOADS_IN_FLIGHT = 4, MOST_SLABS = 1 << 15 };

/* Longer sums lose digits in one thread, and a slab of 8-bit integers would not be exact. */
enum { MOST_THREAD_LOADS = 512, MOST_INTEGER_SLAB_TERMS = 1 << 16 };

static cvd_coalesced loops_of(const cvd_step *step)
{
    const cvd_node *node = &step->nodes[0];
    if (node->operation.op == CVD_OP_REDUCE)
        return cvd_coalesce_loops(step, node);
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const int64_t pixels = x->dims[CVD_H] * x->dims[CVD_W];
    return (cvd_coalesced){
        .outer = {.items = cvd_view_elements(y),
                  .count = 2,
                  .sizes = {(int)y->dims[CVD_C], (int)y->dims[CVD_N]},
                  .strides = {{1, 0, 1}, {x->strides[CVD_N], 0, y->strides[CVD_N]}}},
        .inner = {pixels, 1, {(int)pixels}, {{x->strides[CVD_W]}}}};
}

static bool strides_divide(const cvd_loops *loops, int first, int width)
{
    for (int loop = first; loop < loops->count; loop++)
        if (loops->strides[loop][CVD_X] % width != 0)
            return false;
    return true;
}

/* The last vector of a single loop over terms may be ragged, since it ends inside the pitch. */
static bool vectorises(const cvd_coalesced *c, bool along_terms, int width, int64_t pitch)
{
    const cvd_loops *along = along_terms ? &c->inner : &c->outer;
    const bool whole = along->sizes[0] % width == 0 || (along_terms && along->count == 1);
    return along->strides[0][CVD_X] == 1 && whole && pitch % width == 0 &&
           c->starts[CVD_X] % width == 0 && strides_divide(along, 1, width) &&
           strides_divide(along_terms ? &c->outer : &c->inner, 0, width);
}

cvd_reduce_tiling cvd_reduce_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *x = cvd_node_input(step, node, 0);
    const cvd_coalesced c = loops_of(step);
    const int whole = 16 / (int)cvd_dtype_bytes(x->type);
    cvd_reduce_tiling t = {.outer = cvd_loops32_make(&c),
                           .inner = cvd_loops32_make(&(cvd_coalesced){.outer = c.inner}),
                           .along_terms = c.inner.strides[0][CVD_X] == 1,
                           .outputs = (int)c.outer.items,
                           .terms = (int)c.inner.items,
                           .team_shift = config->numbers[0],
                           .output_stride = (int)c.outer.strides[0][CVD_OUT],
                           .fold = node->operation.op == CVD_OP_REDUCE ? node->operation.reduce.fold
                                                                       : CVD_FOLD_MEAN};
    t.width = vectorises(&c, t.along_terms, whole, x->strides[CVD_W]) ? whole : 1;
    t.teams = t.along_terms ? t.outputs : t.outputs / t.width;
    t.loads = t.along_terms ? (int)cvd_ceil_div(t.terms, t.width) : t.terms;
    t.slab_loads = (int)cvd_ceil_div(t.loads, config->numbers[1]);
    t.slabs = (int)cvd_ceil_div(t.loads, t.slab_loads);
    t.blocks_per_slab = (int)cvd_ceil_div(t.teams, 1 << (BLOCK_SHIFT - t.team_shift));
    return t;
}

const char *cvd_reduce_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    (void)gpu;
    const cvd_node *node = &step->nodes[0];
    const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
    if (step->node_count > 1)
        return "runs one layer at a time";
    if (nest && (nest->operand_count > 1 || nest->operands[0].in_weights ||
                 node->operation.reduce.fold == CVD_FOLD_PRODUCT))
        return "folds one tensor, and takes no product";
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    if (x->type == CVD_I64 ||
        (cvd_node_is_integer(step, node) && node->operation.reduce.fold == CVD_FOLD_L2))
        return "reads only floats and 8-bit integers";
    const cvd_coalesced c = loops_of(step);
    const int64_t most = INT32_MAX / 2;
    if (x->dims[CVD_N] * x->strides[CVD_N] > most || y->dims[CVD_N] * y->strides[CVD_N] > most ||
        c.inner.items > most || c.outer.count > CVD_SHORT_LOOPS || c.inner.count > CVD_SHORT_LOOPS)
        return "takes up to 2^30 elements, in up to 6 loops";
    return NULL;
}

static double estimate_s(const cvd_step *step, const cvd_gpu *gpu, const cvd_reduce_tiling *t)
{
    const double load_s = 0.45e-6, merge_s = 0.03e-6, resident_blocks = 4;
    const int adjacent = 1 << (t->along_terms ? t->team_shift : BLOCK_SHIFT - t->team_shift);
    const double run_bytes = (double)cvd_min(adjacent, t->along_terms ? t->loads : t->teams) *
                             t->width * (double)cvd_dtype_bytes(step->values[0].view.type);
    const double waste = t->along_terms ? fmax(1, 16 / run_bytes) : fmax(1, 64 / run_bytes);
    const double rounds =
        ceil(cvd_gpu_busiest_blocks(gpu, (int64_t)t->blocks_per_slab * t->slabs) / resident_blocks);
    const double block_s =
        load_s * (double)cvd_ceil_div(t->slab_loads, LOADS_IN_FLIGHT << t->team_shift) +
        merge_s * t->team_shift * (t->along_terms ? 1 : t->width);
    return fmax(cvd_gpu_streaming_s(cvd_step_bytes(step) * waste),
                CVD_GPU_LAUNCH_S + rounds * block_s) +
           0.1 * rounds * block_s + (t->slabs > 1 ? CVD_GPU_LAUNCH_S + t->slabs * 5e-9 : 0);
}

size_t cvd_reduce_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    const bool integer = cvd_node_is_integer(step, &step->nodes[0]);
    cvd_config_list list = {out, 0, KEPT_CONFIGS};
    for (int shift = 0; shift <= BLOCK_SHIFT; shift++) {
        for (int slabs = 1, first = 0; slabs <= MOST_SLABS; slabs *= 2) {
            cvd_config config = {.numbers = {shift, slabs}};
            const cvd_reduce_tiling t = cvd_reduce_make_tiling(step, &config);
            const int64_t blocks = (int64_t)t.blocks_per_slab * t.slabs;
            if (t.slab_loads > MOST_THREAD_LOADS << shift ||
                (integer && t.slab_loads * (t.along_terms ? t.width : 1) > MOST_INTEGER_SLAB_TERMS))
                continue;
            if ((shift > 0 && 2 * t.slab_loads <= 1 << shift) ||
                (first++ > 0 && blocks > 16L * gpu->multiprocessors))
                break;
            if (t.slabs > 1)
                config.workspace_bytes = (size_t)t.slabs * (size_t)t.outputs * sizeof(cvd_partial);
            config.estimate_s = estimate_s(step, gpu, &t);
            cvd_config_print(&config, "team=%d split=%d", 1 << shift, t.slabs);
            cvd_config_rank(&list, &config);
        }
    }
    return list.count;
}
