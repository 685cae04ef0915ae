/* blocked_attention: each item is a group of one head's queries, and goes through the keys in
 * blocks with an online softmax. It works on transposes, S = K Q^T and O = V^T P. So the keys are
 * read in place, each query has a lane of its own in the softmax, and P is a packed panel as it
 * stands. */
#include "cpu/attention/blocks.h"

#include "base/arith.h"

enum { MOST_QUERIES = 512, FEWEST_QUERIES = 32, MOST_FEATURES = 2048 };

/* An exponential and its share of the softmax take as long as this many multiply-adds. */
enum { SOFTMAX_TERMS = 24 };

typedef struct {
    const cvd_kernels *kernels;
    cvd_attention attention;
    int64_t groups, group_queries, key_blocks, slot_floats;
    float *workspace;
} launch;

/* One thread's memory. The first four have a column for each query, and are cut into panels. */
typedef struct {
    float *queries, *sums, *most, *total, *scores, *keys, *values;
} scratch;

static int64_t block_keys(const launch *self)
{
    return cvd_ceil_div(self->attention.k.rows, self->key_blocks);
}

/* Gives the number of floats, and if there is memory also where each part lies in it. */
static int64_t divide_memory(const launch *self, float *memory, scratch *out)
{
    const cvd_attention *a = &self->attention;
    const int64_t queries = self->group_queries, keys = block_keys(self);
    float **parts[] = {&out->queries, &out->sums, &out->most,  &out->total,
                       &out->scores,  &out->keys, &out->values};
    const int64_t floats[] = {queries * a->q.columns,
                              queries * a->v.columns,
                              queries,
                              queries,
                              keys * self->kernels->panel,
                              keys * a->k.columns,
                              keys * a->v.columns};
    int64_t used = 0;
    for (size_t i = 0; i < CVD_COUNT(parts); i++) {
        *parts[i] = memory ? memory + used : NULL;
        used += cvd_round_up(floats[i], CVD_MAX_LANES);
    }
    return used;
}

static launch plan(const cvd_step *step, const cvd_device *device, int64_t groups)
{
    launch self = {.kernels = cvd_cpu_kernels(device), .attention = cvd_attention_describe(step)};
    const int64_t queries = self.attention.q.rows;
    self.group_queries = cvd_round_up(cvd_ceil_div(queries, groups), self.kernels->lanes);
    self.groups = cvd_ceil_div(queries, self.group_queries);
    self.key_blocks = cvd_ceil_div(self.attention.k.rows, CVD_CPU_BLOCK_ROWS);
    self.slot_floats = divide_memory(&self, NULL, &(scratch){0});
    return self;
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_attention a = cvd_attention_describe(step);
    return a.v.columns > MOST_FEATURES || a.q.columns > MOST_FEATURES
               ? "takes heads of up to 2,048 features"
               : cvd_cpu_layer_refusal(step, device);
}

static double estimate_s(const launch *self, const cvd_step *step, const cvd_device *device)
{
    const cvd_attention *a = &self->attention;
    const double queries = (double)self->group_queries, keys = a->k.rows;
    const double features = a->q.columns + a->v.columns;
    const double copies = queries * (features + keys * a->addend_count) + keys * a->v.columns;
    const double item_s =
        2 * queries * keys * (features + SOFTMAX_TERMS) / self->kernels->flops_per_s +
        copies * CVD_CPU_STRIDED_COPY_S;
    const int64_t items = a->stack.count * self->groups;
    return cvd_cpu_estimate_s(device, item_s * (double)items, cvd_step_bytes(step), items);
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const int64_t queries = cvd_attention_describe(step).q.rows;
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int64_t most = MOST_QUERIES; most >= FEWEST_QUERIES; most /= 2) {
        const launch self = plan(step, device, cvd_ceil_div(queries, most));
        cvd_config config = {.numbers = {(int)cvd_ceil_div(queries, most)},
                             .workspace_bytes =
                                 (size_t)(self.slot_floats * device->threads) * sizeof(float),
                             .estimate_s = estimate_s(&self, step, device)};
        cvd_config_print(&config, "queries=%d", (int)self.group_queries);
        cvd_config_rank(&list, &config);
    }
    return list.count;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    launch *self = state;
    *self = plan(step, binding->stream->device, config->numbers[0]);
    self->workspace = binding->d_workspace;
    return cvd_attention_locate(&self->attention, step, binding, CVD_F32, err);
}

/* One item, with all but the keys transposed. */
typedef struct {
    const launch *self;
    scratch memory;
    cvd_cpu_block q, k, v, out, addends[CVD_MAX_ADDENDS];
} group;

static cvd_cpu_block queries_of(const launch *self, const cvd_matrices *m, int64_t item)
{
    const cvd_cpu_block all = cvd_cpu_block_of(m, &self->attention.stack, item / self->groups);
    return cvd_cpu_block_transposed(cvd_cpu_block_part(
        all, item % self->groups * self->group_queries, self->group_queries, 0, all.columns));
}

/* The panel that starts at a query, in one of the scratch arrays. */
static cvd_cpu_block panel_at(const group *g, float *array, int64_t rows, int64_t query)
{
    const cvd_kernels *kernels = g->self->kernels;
    const int64_t width =
        cvd_min(kernels->panel, cvd_round_up(g->q.columns - query, kernels->lanes));
    return (cvd_cpu_block){array + query * rows, rows, width, width, 1};
}

static void start(const group *g)
{
    for (int64_t query = 0; query < g->q.columns; query += g->self->kernels->panel) {
        const cvd_cpu_block panel = panel_at(g, g->memory.queries, g->q.rows, query);
        cvd_cpu_block_pack(cvd_cpu_block_part(g->q, 0, g->q.rows, query, panel.columns), panel.data,
                           panel.columns);
    }
    const cvd_map_rows scaling = {.function.kind = CVD_FN_MUL,
                                  .least = -INFINITY,
                                  .rows = 1,
                                  .columns = g->q.rows *
                                             cvd_round_up(g->q.columns, g->self->kernels->lanes),
                                  .x = g->memory.queries,
                                  .y = &g->self->attention.scale,
                                  .out = g->memory.queries,
                                  .y_repeats = true};
    g->self->kernels->map(&scaling);
    for (int64_t query = 0; query < g->self->group_queries; query++) {
        g->memory.most[query] = -INFINITY;
        g->memory.total[query] = 0;
    }
}

static void load_addends(const group *g, cvd_cpu_block scores, int64_t key, int64_t query)
{
    for (int i = 0; i < g->self->attention.addend_count; i++) {
        const cvd_cpu_block x =
            cvd_cpu_block_part(g->addends[i], key, scores.rows, query, scores.columns);
        if (i == 0)
            cvd_cpu_block_pack(x, scores.data, scores.columns);
        for (int64_t row = 0; i > 0 && row < x.rows; row++)
            for (int64_t column = 0; column < x.columns; column++)
                scores.data[row * scores.columns + column] +=
                    x.data[row * x.row_stride + column * x.column_stride];
    }
}

static void take_keys(const group *g, int64_t key, int64_t count)
{
    const cvd_kernels *kernels = g->self->kernels;
    const cvd_cpu_block k =
        cvd_cpu_block_rows(cvd_cpu_block_part(g->k, key, count, 0, g->k.columns), g->memory.keys);
    const cvd_cpu_block v =
        cvd_cpu_block_rows(cvd_cpu_block_part(g->v, 0, g->v.rows, key, count), g->memory.values);
    for (int64_t query = 0; query < g->q.columns; query += kernels->panel) {
        const cvd_cpu_block sums = panel_at(g, g->memory.sums, v.rows, query);
        const cvd_cpu_block scores = {g->memory.scores, k.rows, sums.columns, sums.columns, 1};
        load_addends(g, scores, key, query);
        cvd_cpu_block_multiply(kernels, k, panel_at(g, g->memory.queries, g->q.rows, query).data,
                               scores, g->self->attention.addend_count > 0, -INFINITY);
        kernels->online_softmax(&(cvd_online_softmax_args){.scores = scores.data,
                                                           .sums = sums.data,
                                                           .most = g->memory.most + query,
                                                           .total = g->memory.total + query,
                                                           .keys = k.rows,
                                                           .sum_rows = key > 0 ? v.rows : 0,
                                                           .queries = sums.columns});
        for (int64_t row = 0; row < v.rows; row += CVD_CPU_BLOCK_ROWS)
            cvd_cpu_block_multiply(
                kernels, cvd_cpu_block_part(v, row, CVD_CPU_BLOCK_ROWS, 0, v.columns), scores.data,
                cvd_cpu_block_part(sums, row, CVD_CPU_BLOCK_ROWS, 0, sums.columns), key > 0,
                -INFINITY);
    }
}

static void finish(const group *g)
{
    const cvd_attention *a = &g->self->attention;
    const float least = cvd_cpu_least(a->activation);
    for (int64_t query = 0; query < g->q.columns; query++) {
        const int64_t lane = query % g->self->kernels->panel;
        const cvd_cpu_block sums = panel_at(g, g->memory.sums, g->v.rows, query - lane);
        const float total = g->memory.total[query], gain = 1 / total;
        const bool blind = a->guarded && !(total > 0);
        float *to = g->out.data + query * g->out.column_stride;
        for (int64_t row = 0; row < sums.rows; row++) {
            const float value = blind ? 0 : sums.data[row * sums.columns + lane] * gain;
            to[row * g->out.row_stride] = value < least ? least : value;
        }
    }
}

static void attend(const void *context, int64_t first, int64_t end, int slot)
{
    const launch *self = context;
    const cvd_attention *a = &self->attention;
    group g = {.self = self};
    divide_memory(self, self->workspace + slot * self->slot_floats, &g.memory);
    for (int64_t item = first; item < end; item++) {
        g.q = queries_of(self, &a->q, item);
        g.out = queries_of(self, &a->out, item);
        for (int i = 0; i < a->addend_count; i++)
            g.addends[i] = queries_of(self, &a->addends[i], item);
        g.k = cvd_cpu_block_of(&a->k, &a->stack, item / self->groups);
        g.v = cvd_cpu_block_transposed(cvd_cpu_block_of(&a->v, &a->stack, item / self->groups));
        start(&g);
        for (int64_t key = 0; key < g.k.rows; key += block_keys(self))
            take_keys(&g, key, block_keys(self));
        finish(&g);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const launch *self = state;
    const cvd_attention *a = &self->attention;
    cvd_cpu_loop(stream, a->stack.count * self->groups, self->group_queries * a->k.rows * 4, attend,
                 self);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_blocked_attention = {
    .name = "blocked_attention",
    .revision = 1,
    .ops = 1U << CVD_OP_ATTENTION,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(launch),
    .bind = bind,
    .run = run,
};
