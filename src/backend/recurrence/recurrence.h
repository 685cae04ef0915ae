/* recurrence.h: a recurrent layer tied to its memory, and where its kernels find each number. */
#pragma once

#include "backend/portable/portable.h"

typedef struct {
    void *d_data; /* NULL for an input that is absent */
    int64_t pitch;
} cvd_pixels;

/* All its tensors have one type. See graph/ops/recurrent.c for their layouts. */
typedef struct {
    cvd_cell cell;
    int64_t sequences; /* of all images */
    cvd_dtype type;
    cvd_activation activation;
    cvd_pixels gates, first, used, output, last;
    const float *d_weights;
    float *d_workspace;
} cvd_recurrence;

/* Leaves d_weights NULL, since each algorithm has its own packing. */
cvd_recurrence cvd_recurrence_bind(const cvd_step *step, const cvd_binding *binding);
int64_t cvd_recurrence_sequences(const cvd_step *step);

/* The pixel that a sequence takes at its turn-th step in one direction. */
CVD_EVERYWHERE int64_t cvd_recurrence_pixel(const cvd_recurrence *r, int64_t sequence,
                                            int direction, int turn)
{
    const bool backwards = direction || r->cell.reverse;
    return sequence * r->cell.steps + (backwards ? r->cell.steps - 1 - turn : turn);
}

/* These give the offset of the first of `hidden` numbers. */
CVD_EVERYWHERE int64_t cvd_recurrence_gate_at(const cvd_recurrence *r, int64_t pixel, int direction,
                                              int gate)
{
    return pixel * r->gates.pitch + (int64_t)(direction * r->cell.gates + gate) * r->cell.hidden;
}

CVD_EVERYWHERE int64_t cvd_recurrence_output_at(const cvd_recurrence *r, int64_t pixel,
                                                int direction)
{
    return pixel * r->output.pitch + (int64_t)direction * r->cell.hidden;
}

/* `state` is 0 for h and 1 for c. */
CVD_EVERYWHERE int64_t cvd_recurrence_state_at(const cvd_recurrence *r, cvd_pixels states,
                                               int64_t sequence, int direction, int state)
{
    return sequence * states.pitch +
           (int64_t)(state * cvd_cell_directions(&r->cell) + direction) * r->cell.hidden;
}

CVD_EVERYWHERE float cvd_recurrence_first(const cvd_recurrence *r, int64_t sequence, int direction,
                                          int state, int unit)
{
    if (!r->first.d_data || state >= cvd_cell_states(&r->cell))
        return 0;
    return cvd_read_float(r->first.d_data, r->type,
                          cvd_recurrence_state_at(r, r->first, sequence, direction, state) + unit);
}

CVD_EVERYWHERE void cvd_recurrence_put_last(const cvd_recurrence *r, int64_t sequence,
                                            int direction, int unit, float h, float c)
{
    for (int state = 0; state < cvd_cell_states(&r->cell); state++)
        cvd_write_float(r->last.d_data, r->type,
                        cvd_recurrence_state_at(r, r->last, sequence, direction, state) + unit,
                        state ? c : h, r->activation);
}

CVD_EVERYWHERE bool cvd_recurrence_uses(const cvd_recurrence *r, int64_t pixel)
{
    return !r->used.d_data || cvd_read_float(r->used.d_data, r->type, pixel * r->used.pitch) != 0;
}

/* The bound on each gate's sum. */
CVD_EVERYWHERE float cvd_recurrence_limit(const cvd_recurrence *r)
{
    return r->cell.clip > 0 ? r->cell.clip : INFINITY;
}
