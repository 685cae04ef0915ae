/* cell.h: the attributes of a recurrence, which ops/recurrent.c describes. Kernels use them too. */
#pragma once

#include "base/everywhere.h"
#include "graph/function.h"

#include <stdint.h>

enum { CVD_RNN_GATES = 1, CVD_CELL_FUNCTIONS = 3 };
enum { CVD_GRU_UPDATE, CVD_GRU_RESET, CVD_GRU_HIDDEN, CVD_GRU_GATES };
enum { CVD_LSTM_INPUT, CVD_LSTM_OUTPUT, CVD_LSTM_FORGET, CVD_LSTM_CELL, CVD_LSTM_GATES };

typedef struct {
    int gates, hidden, steps;
    bool bidirectional, reverse;
    bool peepholes, input_forget; /* of an LSTM; the second makes the forget gate 1 - input gate */
    bool linear_before_reset;     /* of a GRU */
    float clip;                   /* bounds each gate's sum; 0 for no bound */
    /* For the gates, for the new content, and for an LSTM's output. An RNN uses only the first. */
    cvd_function functions[CVD_CELL_FUNCTIONS];
} cvd_cell;

CVD_EVERYWHERE int cvd_cell_directions(const cvd_cell *cell)
{
    return cell->bidirectional ? 2 : 1;
}

CVD_EVERYWHERE int cvd_cell_states(const cvd_cell *cell)
{
    return cell->gates == CVD_LSTM_GATES ? 2 : 1;
}

/* Such a GRU needs two products per step, one after the other. */
CVD_EVERYWHERE bool cvd_cell_resets_first(const cvd_cell *cell)
{
    return cell->gates == CVD_GRU_GATES && !cell->linear_before_reset;
}

/* A direction's vectors are three gates' peepholes, or the bias that a GRU adds before its reset.
 */
CVD_EVERYWHERE int cvd_cell_vectors(const cvd_cell *cell)
{
    return cell->peepholes ? CVD_LSTM_CELL : cell->linear_before_reset ? 1 : 0;
}

/* Where a direction's parts start in the weights. */
CVD_EVERYWHERE int64_t cvd_cell_matrices_at(const cvd_cell *cell, int direction)
{
    return (int64_t)direction * cell->gates * cell->hidden * cell->hidden;
}

CVD_EVERYWHERE int64_t cvd_cell_vectors_at(const cvd_cell *cell, int direction)
{
    return cvd_cell_matrices_at(cell, cvd_cell_directions(cell)) +
           (int64_t)direction * cvd_cell_vectors(cell) * cell->hidden;
}
