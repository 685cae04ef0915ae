/* plain.h: the recurrence for any cell and size, written once for both backends. A team takes one
 * sequence in one direction, which is a line, and each lane takes some of its hidden units. */
#pragma once

#include "backend/cooperative/team.h"
#include "backend/formulas.h"
#include "backend/recurrence/recurrence.h"

/* A line keeps these in the workspace, each of `hidden` floats, and then a sum for each gate. */
enum { CVD_PLAIN_H, CVD_PLAIN_C, CVD_PLAIN_SUMS };

size_t cvd_plain_recurrence_workspace_bytes(const cvd_step *step);

/* Fills a cvd_recurrence. Each direction's matrix is [hidden][gate][hidden], so that neighbouring
 * lanes read neighbouring weights. */
cvd_portable_bind cvd_plain_recurrence_bind;

typedef struct {
    const cvd_recurrence *r;
    int direction;
    int64_t pixel;
    float *h, *c, *sums;
} cvd_plain_step;

CVD_EVERYWHERE void cvd_plain_multiply(const cvd_plain_step *s, cvd_team team, const float *vector,
                                       int first_gate, int end_gate)
{
    const cvd_cell *cell = &s->r->cell;
    const int64_t rows = (int64_t)cell->gates * cell->hidden;
    const float *matrix = s->r->d_weights + cvd_cell_matrices_at(cell, s->direction);
    for (int row = first_gate * cell->hidden + team.lane; row < end_gate * cell->hidden;
         row += team.lanes) {
        float sum = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 16
#endif
        for (int k = 0; k < cell->hidden; k++)
            sum += matrix[k * rows + row] * vector[k];
        s->sums[row] = sum;
    }
    cvd_team_barrier(team);
}

/* It is not inlined on a GPU, where each copy would hold every formula. */
#ifdef __CUDA_ARCH__
static __device__ __noinline__
#else
static inline
#endif
    float
    cvd_plain_function(cvd_function function, float x)
{
    cvd_apply(function, 1, &x, &x, &x);
    return x;
}

/* The function of a gate's share of the input, plus `rest`. */
CVD_EVERYWHERE float cvd_plain_open(const cvd_plain_step *s, int function, int gate, int unit,
                                    float rest)
{
    const cvd_recurrence *r = s->r;
    const float x = cvd_read_float(r->gates.d_data, r->type,
                                   cvd_recurrence_gate_at(r, s->pixel, s->direction, gate) + unit);
    const float limit = cvd_recurrence_limit(r);
    return cvd_plain_function(r->cell.functions[function], cvd_clip(x + rest, -limit, limit));
}

CVD_EVERYWHERE float cvd_plain_vector(const cvd_plain_step *s, int vector, int unit)
{
    const cvd_cell *cell = &s->r->cell;
    return s->r->d_weights[cvd_cell_vectors_at(cell, s->direction) +
                           (int64_t)vector * cell->hidden + unit];
}

CVD_EVERYWHERE float cvd_plain_gate(const cvd_plain_step *s, int gate, int unit)
{
    const float peep = s->r->cell.peepholes ? cvd_plain_vector(s, gate, unit) * s->c[unit] : 0;
    return cvd_plain_open(s, 0, gate, unit, s->sums[gate * s->r->cell.hidden + unit] + peep);
}

/* Gives the unit's next h, and updates its c. */
CVD_EVERYWHERE float cvd_plain_unit(const cvd_plain_step *s, int unit)
{
    const cvd_cell *cell = &s->r->cell;
    const float first = cvd_plain_gate(s, 0, unit);
    if (cell->gates == CVD_RNN_GATES)
        return first;
    float past = s->sums[(cell->gates - 1) * cell->hidden + unit];
    if (cell->linear_before_reset)
        past = cvd_plain_gate(s, CVD_GRU_RESET, unit) * (past + cvd_plain_vector(s, 0, unit));
    const float news = cvd_plain_open(s, 1, cell->gates - 1, unit, past);
    if (cell->gates == CVD_GRU_GATES)
        return (1 - first) * news + first * s->h[unit];
    const float forget = cell->input_forget ? 1 - first : cvd_plain_gate(s, CVD_LSTM_FORGET, unit);
    s->c[unit] = forget * s->c[unit] + first * news;
    return cvd_plain_gate(s, CVD_LSTM_OUTPUT, unit) *
           cvd_plain_function(cell->functions[2], s->c[unit]);
}

CVD_EVERYWHERE void cvd_plain_advance(const cvd_plain_step *s, cvd_team team)
{
    const cvd_cell *cell = &s->r->cell;
    const bool resets_first = cvd_cell_resets_first(cell);
    cvd_plain_multiply(s, team, s->h, 0, resets_first ? CVD_GRU_HIDDEN : cell->gates);
    if (resets_first) { /* A GRU has no c, so that holds its h times the reset gate. */
        CVD_TEAM_FOR (team, unit, cell->hidden)
            s->c[unit] = cvd_plain_gate(s, CVD_GRU_RESET, unit) * s->h[unit];
        cvd_team_barrier(team);
        cvd_plain_multiply(s, team, s->c, CVD_GRU_HIDDEN, CVD_GRU_GATES);
    }
    CVD_TEAM_FOR (team, unit, cell->hidden)
        s->h[unit] = cvd_plain_unit(s, unit);
    cvd_team_barrier(team);
}

CVD_EVERYWHERE void cvd_plain_recurrence_line(const cvd_recurrence *r, cvd_team team, int64_t line)
{
    const int hidden = r->cell.hidden;
    const int64_t sequence = line % r->sequences;
    float *room = r->d_workspace + line * (CVD_PLAIN_SUMS + r->cell.gates) * hidden;
    cvd_plain_step s = {
        r,    (int)(line / r->sequences),           0,
        room, room + (int64_t)CVD_PLAIN_C * hidden, room + (int64_t)CVD_PLAIN_SUMS * hidden};
    CVD_TEAM_FOR (team, unit, hidden) {
        s.h[unit] = cvd_recurrence_first(r, sequence, s.direction, 0, unit);
        s.c[unit] = cvd_recurrence_first(r, sequence, s.direction, 1, unit);
    }
    cvd_team_barrier(team);
    for (int turn = 0; turn < r->cell.steps; turn++) {
        s.pixel = cvd_recurrence_pixel(r, sequence, s.direction, turn);
        const bool used = cvd_recurrence_uses(r, s.pixel);
        if (used)
            cvd_plain_advance(&s, team);
        CVD_TEAM_FOR (team, unit, hidden)
            cvd_write_float(r->output.d_data, r->type,
                            cvd_recurrence_output_at(r, s.pixel, s.direction) + unit,
                            used ? s.h[unit] : 0, r->activation);
    }
    CVD_TEAM_FOR (team, unit, hidden)
        cvd_recurrence_put_last(r, sequence, s.direction, unit, s.h[unit], s.c[unit]);
}
