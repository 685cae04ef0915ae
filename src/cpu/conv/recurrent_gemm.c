/* LSTM, GRU and RNN on the GEMM's microkernels. A thread takes a few sequences through every step
 * in one direction, so threads never wait for each other and the sequences share each weight. */
#include "backend/formulas.h"
#include "backend/recurrence/recurrence.h"
#include "backend/weights.h"
#include "cpu/conv/panels.h"

#include <string.h>

enum { MOST_ROWS = 48 };

/* A sequence's part of the workspace has these vectors, and then one for each gate. */
enum { H, C, NEXT_H, NEXT_C, SPARE, GATES };

typedef struct {
    cvd_recurrence r; /* its weights are only the vectors */
    const cvd_kernels *kernels;
    cvd_panels panels; /* with a group for each gate in each direction */
    const float *matrices, *zeros;
    int64_t blocks; /* of sequences, in each direction */
} bound;

/* Rows of `hidden` floats, one for each sequence of a block. */
typedef struct {
    float *at;
    int64_t pitch;
} rows;

typedef struct {
    const bound *b;
    int direction, turn;
    int64_t first, count; /* its sequences */
} block;

static int64_t vector_floats(const cvd_cell *cell)
{
    return cvd_round_up(cell->hidden, CVD_MAX_LANES);
}

static int64_t room_floats(const cvd_cell *cell)
{
    return (GATES + cell->gates) * vector_floats(cell);
}

static rows room(const block *k, int vector)
{
    const cvd_recurrence *r = &k->b->r;
    const int64_t pitch = room_floats(&r->cell), line = k->direction * r->sequences + k->first;
    return (rows){r->d_workspace + line * pitch + vector * vector_floats(&r->cell), pitch};
}

static rows input(const block *k, int gate)
{
    const cvd_recurrence *r = &k->b->r;
    const int64_t pixel = cvd_recurrence_pixel(r, k->first, k->direction, k->turn);
    return (rows){(float *)r->gates.d_data + cvd_recurrence_gate_at(r, pixel, k->direction, gate),
                  r->cell.steps * r->gates.pitch};
}

static rows constant(const block *k, int vector)
{
    const cvd_cell *cell = &k->b->r.cell;
    const int64_t index = (int64_t)k->direction * cvd_cell_vectors(cell) + vector;
    return (rows){(float *)k->b->r.d_weights + index * cell->hidden, 0};
}

static void map_rows(const block *k, rows out, cvd_function function, rows x, rows y)
{
    const int hidden = k->b->r.cell.hidden;
    if (cvd_function_has_kernel(function.kind)) {
        k->b->kernels->map(&(cvd_map_rows){.function = function,
                                           .least = -INFINITY,
                                           .rows = k->count,
                                           .columns = hidden,
                                           .x = x.at,
                                           .y = y.at,
                                           .out = out.at,
                                           .x_pitch = x.pitch,
                                           .y_pitch = y.pitch,
                                           .out_pitch = out.pitch});
        return;
    }
    for (int64_t row = 0; row < k->count; row++)
        cvd_apply(function, hidden, x.at + row * x.pitch, y.at + row * y.pitch,
                  out.at + row * out.pitch);
}

static rows combine(const block *k, rows out, cvd_function_kind kind, rows x, rows y)
{
    map_rows(k, out, (cvd_function){.kind = kind}, x, y);
    return out;
}

/* Gives the gate's vector, after setting it to its matrix times x, plus the addend. */
static rows multiply(const block *k, int gate, rows x, rows addend)
{
    const bound *b = k->b;
    const int64_t hidden = b->r.cell.hidden, group = k->direction * b->r.cell.gates + gate;
    const rows sums = room(k, GATES + gate);
    const float *starts[MOST_ROWS];
    for (int64_t row = 0; row < k->count; row++)
        starts[row] = x.at + row * x.pitch;
    for (int64_t i = 0; i < b->panels.per_group; i++) {
        const cvd_panel panel = cvd_panel_at(&b->panels, group * b->panels.per_group + i);
        const float *weights = b->matrices + panel.start * hidden;
        const int64_t column = panel.first_filter - group * hidden;
        b->kernels->gemm(&(cvd_cpu_gemm_args){.rows = k->count,
                                              .columns = panel.columns,
                                              .x = starts,
                                              .x_pitch = 1,
                                              .pieces = 1,
                                              .piece_floats = hidden,
                                              .weights = weights,
                                              .bias = b->zeros,
                                              .out = {.y = sums.at + column,
                                                      .residual = addend.at + column,
                                                      .y_pitch = sums.pitch,
                                                      .residual_pitch = addend.pitch,
                                                      .least = -INFINITY,
                                                      .most = INFINITY},
                                              .upcoming = weights + panel.width * hidden});
    }
    return sums;
}

static rows activate(const block *k, int function, rows sums)
{
    const cvd_cell *cell = &k->b->r.cell;
    if (cell->clip > 0)
        map_rows(k, sums, (cvd_function){CVD_FN_CLIP, -cell->clip, cell->clip}, sums, sums);
    map_rows(k, sums, cell->functions[function], sums, sums);
    return sums;
}

/* Peepholes look at the vector `c`. */
static rows open_gate(const block *k, int gate, int c)
{
    const rows sums = multiply(k, gate, room(k, H), input(k, gate));
    if (k->b->r.cell.peepholes)
        combine(k, sums, CVD_FN_ADD, sums,
                combine(k, room(k, SPARE), CVD_FN_MUL, room(k, c), constant(k, gate)));
    return activate(k, 0, sums);
}

/* out = from + share * (to - from) */
static void blend(const block *k, rows out, rows from, rows to, rows share)
{
    combine(k, out, CVD_FN_SUB, to, from);
    combine(k, out, CVD_FN_ADD, combine(k, out, CVD_FN_MUL, out, share), from);
}

static void lstm_step(const block *k)
{
    const rows c = room(k, NEXT_C), h = room(k, NEXT_H), admit = open_gate(k, CVD_LSTM_INPUT, C);
    const rows news =
        activate(k, 1, multiply(k, CVD_LSTM_CELL, room(k, H), input(k, CVD_LSTM_CELL)));
    if (k->b->r.cell.input_forget) {
        blend(k, c, room(k, C), news, admit);
    } else {
        combine(k, c, CVD_FN_MUL, open_gate(k, CVD_LSTM_FORGET, C), room(k, C));
        combine(k, c, CVD_FN_ADD, c, combine(k, news, CVD_FN_MUL, news, admit));
    }
    map_rows(k, h, k->b->r.cell.functions[2], c, c);
    combine(k, h, CVD_FN_MUL, h, open_gate(k, CVD_LSTM_OUTPUT, NEXT_C));
}

static void gru_step(const block *k)
{
    const rows h = room(k, H), x = input(k, CVD_GRU_HIDDEN);
    const rows update = open_gate(k, CVD_GRU_UPDATE, C), reset = open_gate(k, CVD_GRU_RESET, C);
    rows news;
    if (k->b->r.cell.linear_before_reset) {
        news = multiply(k, CVD_GRU_HIDDEN, h, constant(k, 0));
        combine(k, news, CVD_FN_ADD, combine(k, news, CVD_FN_MUL, news, reset), x);
    } else {
        news = multiply(k, CVD_GRU_HIDDEN, combine(k, reset, CVD_FN_MUL, reset, h), x);
    }
    blend(k, room(k, NEXT_H), activate(k, 1, news), h, update);
}

static void keep_step(const block *k)
{
    const cvd_recurrence *r = &k->b->r;
    const rows state = room(k, H), next = room(k, NEXT_H);
    const size_t bytes =
        (size_t)(cvd_cell_states(&r->cell) * vector_floats(&r->cell)) * sizeof(float);
    const float least = cvd_cpu_least(r->activation);
    for (int64_t row = 0; row < k->count; row++) {
        const int64_t pixel = cvd_recurrence_pixel(r, k->first + row, k->direction, k->turn);
        float *y = (float *)r->output.d_data + cvd_recurrence_output_at(r, pixel, k->direction);
        if (!cvd_recurrence_uses(r, pixel)) {
            memset(y, 0, (size_t)r->cell.hidden * sizeof *y);
            continue;
        }
        const float *h = memcpy(state.at + row * state.pitch, next.at + row * next.pitch, bytes);
        k->b->kernels->map(&(cvd_map_rows){
            .least = least, .rows = 1, .columns = r->cell.hidden, .x = h, .out = y});
    }
}

static void walk(block *k)
{
    const cvd_recurrence *r = &k->b->r;
    const rows h = room(k, H), c = room(k, C);
    for (int64_t row = 0; row < k->count; row++) {
        for (int unit = 0; unit < r->cell.hidden; unit++) {
            const int64_t sequence = k->first + row, at = row * h.pitch + unit;
            h.at[at] = cvd_recurrence_first(r, sequence, k->direction, 0, unit);
            c.at[at] = cvd_recurrence_first(r, sequence, k->direction, 1, unit);
        }
    }
    for (k->turn = 0; k->turn < r->cell.steps; k->turn++) {
        if (r->cell.gates == CVD_LSTM_GATES)
            lstm_step(k);
        else if (r->cell.gates == CVD_GRU_GATES)
            gru_step(k);
        else
            combine(k, room(k, NEXT_H), CVD_FN_COPY, open_gate(k, 0, C), h);
        keep_step(k);
    }
    for (int64_t row = 0; row < k->count; row++)
        for (int unit = 0; unit < r->cell.hidden; unit++)
            cvd_recurrence_put_last(r, k->first + row, k->direction, unit,
                                    h.at[row * h.pitch + unit], c.at[row * c.pitch + unit]);
}

static void walk_blocks(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const bound *b = context;
    for (int64_t item = first; item < end; item++) {
        const int64_t start = cvd_cpu_share(b->r.sequences, b->blocks, item % b->blocks);
        const int64_t stop = cvd_cpu_share(b->r.sequences, b->blocks, item % b->blocks + 1);
        walk(&(block){b, (int)(item / b->blocks), 0, start, stop - start});
    }
}

/* As few as keep every thread busy, since each block reads all the weights at each step. */
static int64_t count_blocks(const cvd_step *step, const cvd_device *device)
{
    const int64_t sequences = cvd_recurrence_sequences(step);
    const int64_t threads =
        cvd_ceil_div(device->threads, cvd_cell_directions(&step->nodes[0].operation.recurrent));
    return cvd_min(sequences, cvd_round_up(cvd_ceil_div(sequences, MOST_ROWS), threads));
}

static size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const cvd_cell *cell = &step->nodes[0].operation.recurrent;
    const int64_t directions = cvd_cell_directions(cell);
    const int64_t lines = cvd_recurrence_sequences(step) * directions;
    const double arithmetic_s = 2 * cvd_step_flops(step) / cvd_cpu_kernels(device)->flops_per_s;
    out[0] =
        (cvd_config){.text = "plain",
                     .workspace_bytes = (size_t)(lines * room_floats(cell)) * sizeof(float),
                     .estimate_s = cvd_cpu_estimate_s(device, arithmetic_s, cvd_step_bytes(step),
                                                      count_blocks(step, device) * directions)};
    return 1;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    bound *b = state;
    b->r = cvd_recurrence_bind(step, binding);
    b->kernels = cvd_cpu_kernels(binding->stream->device);
    b->blocks = count_blocks(step, binding->stream->device);
    const cvd_cell *cell = &b->r.cell;
    const int groups = cvd_cell_directions(cell) * cell->gates;
    b->panels = cvd_panels_make(&(cvd_conv){.k = groups * cell->hidden, .groups = groups},
                                b->kernels->lanes, b->kernels->panel);
    const float *weights = step->nodes[0].weights;
    const int64_t start = cvd_cell_vectors_at(cell, 0);
    const size_t count = cvd_node_weight_count(step, step->nodes) - (size_t)start;
    if (count > 0)
        CVD_TRY(cvd_weight_pool_floats(binding->weights, weights + start, count, count,
                                       &b->r.d_weights, err));
    CVD_TRY(cvd_weight_pool_floats(binding->weights, weights, 0, CVD_MAX_PANEL, &b->zeros, err));
    return cvd_panels_pack_matrix(weights, cell->hidden, &b->panels, binding->weights, &b->matrices,
                                  err);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const bound *b = state;
    cvd_cpu_loop(stream, b->blocks * cvd_cell_directions(&b->r.cell),
                 b->r.cell.steps * cvd_cell_matrices_at(&b->r.cell, 1), walk_blocks, b);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_recurrent_gemm = {
    .name = "recurrent_gemm",
    .revision = 1,
    .ops = 1U << CVD_OP_RECURRENT,
    .refusal = cvd_cpu_layer_refusal,
    .configs = configs,
    .state_bytes = sizeof(bound),
    .bind = bind,
    .run = run,
};
