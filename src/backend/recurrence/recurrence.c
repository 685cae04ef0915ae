#include "backend/recurrence/plain.h"

#include "backend/weights.h"

#include <string.h>

int64_t cvd_recurrence_sequences(const cvd_step *step)
{
    return cvd_view_pixels(cvd_node_output(step, step->nodes)) /
           step->nodes[0].operation.recurrent.steps;
}

static cvd_pixels pixels_of(const cvd_step *step, const cvd_binding *binding, int value)
{
    return (cvd_pixels){binding->d_values[value], step->values[value].view.strides[CVD_W]};
}

cvd_recurrence cvd_recurrence_bind(const cvd_step *step, const cvd_binding *binding)
{
    const cvd_node *node = step->nodes;
    const cvd_pixels absent = {0};
    return (cvd_recurrence){
        .cell = node->operation.recurrent,
        .sequences = cvd_recurrence_sequences(step),
        .type = cvd_node_output(step, node)->type,
        .activation = node->operation.activation,
        .gates = pixels_of(step, binding, node->inputs[0]),
        .first = node->input_count > 1 ? pixels_of(step, binding, node->inputs[1]) : absent,
        .used = node->input_count > 2 ? pixels_of(step, binding, node->inputs[2]) : absent,
        .output = pixels_of(step, binding, node->outputs[0]),
        .last = pixels_of(step, binding, node->outputs[1]),
        .d_workspace = binding->d_workspace};
}

size_t cvd_plain_recurrence_workspace_bytes(const cvd_step *step)
{
    const cvd_cell *cell = &step->nodes[0].operation.recurrent;
    const int64_t lines = cvd_recurrence_sequences(step) * cvd_cell_directions(cell);
    return (size_t)(lines * (CVD_PLAIN_SUMS + cell->gates) * cell->hidden) * sizeof(float);
}

static void transpose_matrices(void *packed, const float *source, const void *context)
{
    const cvd_cell *cell = context;
    const int64_t hidden = cell->hidden, rows = cell->gates * hidden;
    memcpy(packed, source,
           (size_t)cvd_cell_vectors_at(cell, cvd_cell_directions(cell)) * sizeof *source);
    for (int direction = 0; direction < cvd_cell_directions(cell); direction++) {
        const int64_t start = cvd_cell_matrices_at(cell, direction);
        for (int64_t row = 0; row < rows; row++)
            for (int64_t k = 0; k < hidden; k++)
                ((float *)packed)[start + k * rows + row] = source[start + row * hidden + k];
    }
}

cvd_status cvd_plain_recurrence_bind(void *args, const cvd_step *step, const cvd_config *config,
                                     const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    cvd_recurrence *r = args;
    *r = cvd_recurrence_bind(step, binding);
    const cvd_packing packing = cvd_packing_make(
        step->nodes[0].weights, cvd_node_weight_count(step, step->nodes) * sizeof(float),
        transpose_matrices, &r->cell, "recurrent weights by column");
    const void *d_packed = NULL;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &d_packed, err));
    r->d_weights = d_packed;
    return CVD_OK;
}
