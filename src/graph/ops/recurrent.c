/* recurrent: the recurrence of an LSTM, a GRU or a plain RNN. A convolution before it has already
 * multiplied the input by its weights and added the biases. Gates are in ONNX's order.
 *
 * Inputs   0  a pixel for each step of each sequence, with channels [direction][gate][hidden]
 *          1  optional: each sequence's first state, as [h, then an LSTM's c][direction][hidden]
 *          2  optional: a number for each step. Where it is 0, the state stays and the output is 0.
 * Outputs  0  h at each step, as [direction][hidden]
 *          1  each sequence's last state, laid out as the first
 * Weights  [direction][gate][hidden][hidden], and then [direction][vector][hidden] */
#include "graph/ops/window.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_HIDDEN = 1 << 14 };

static cvd_status check_cell(const cvd_cell *cell, cvd_error *err)
{
    CVD_TRY(cvd_check_range("hidden", cell->hidden, 1, MOST_HIDDEN, err));
    CVD_TRY(cvd_check_range("steps", cell->steps, 1, CVD_MAX_ELEMENTS, err));
    if (cell->gates != CVD_RNN_GATES && cell->gates != CVD_GRU_GATES &&
        cell->gates != CVD_LSTM_GATES)
        return cvd_fail(err, CVD_EINVAL, "gates is %d; it must be 1 (RNN), 3 (GRU) or 4 (LSTM)",
                        cell->gates);
    if (((cell->peepholes || cell->input_forget) && cell->gates != CVD_LSTM_GATES) ||
        (cell->linear_before_reset && cell->gates != CVD_GRU_GATES) ||
        (cell->bidirectional && cell->reverse))
        return cvd_fail(err, CVD_EINVAL, "its settings do not suit each other, or %d gates",
                        cell->gates);
    if (!(cell->clip >= 0))
        return cvd_fail(err, CVD_EINVAL, "clip is %g; it cannot be negative", cell->clip);
    for (int i = 0; i < CVD_CELL_FUNCTIONS; i++) {
        const cvd_function_kind kind = cell->functions[i].kind;
        if (cvd_function_is_binary(kind) || cvd_function_quantises(kind) || kind == CVD_FN_WRAP)
            return cvd_fail(err, CVD_EINVAL, "%s is no activation", cvd_function_name(kind));
    }
    return CVD_OK;
}

static cvd_status check_input(const char *what, const cvd_shape *input, int64_t images,
                              int64_t pixels, int64_t channels, cvd_error *err)
{
    if (input->dims[0] != images || input->dims[1] != channels ||
        cvd_shape_features(input) != pixels * channels)
        return cvd_fail(err, CVD_EINVAL,
                        "its %s have shape %s, and need %" PRId64 " channels at %" PRId64
                        " pixels of each image",
                        what, cvd_shape_format(input).text, channels, pixels);
    return CVD_OK;
}

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *outputs, cvd_error *err)
{
    const cvd_cell *cell = &operation->recurrent;
    CVD_TRY(check_cell(cell, err));
    CVD_TRY(cvd_check_image(inputs, err));
    const int64_t images = inputs->dims[0],
                  width = (int64_t)cvd_cell_directions(cell) * cell->hidden;
    const int64_t sequences = (inputs->dims[2] * inputs->dims[3] + cell->steps - 1) / cell->steps;
    const int64_t pixels = sequences * cell->steps, states = cvd_cell_states(cell) * width;
    CVD_TRY(check_input("gates", &inputs[0], images, pixels, cell->gates * width, err));
    if (input_count > 1)
        CVD_TRY(check_input("first states", &inputs[1], images, sequences, states, err));
    if (input_count > 2)
        CVD_TRY(check_input("steps in use", &inputs[2], images, pixels, 1, err));
    outputs[0].dims[1] = width;
    outputs[1] = (cvd_shape){4, {images, states, sequences, 1}};
    return CVD_OK;
}

static cvd_shape weights(const cvd_operation *operation, const cvd_shape *input)
{
    (void)input;
    const cvd_cell *cell = &operation->recurrent;
    const int64_t rows = (int64_t)cell->gates * cell->hidden + cvd_cell_vectors(cell);
    return (cvd_shape){2, {cvd_cell_directions(cell) * rows, cell->hidden}};
}

static double terms(const cvd_operands *x)
{
    return (double)x->operation->recurrent.gates * x->operation->recurrent.hidden;
}

/* One sequence in one direction, at one step. */
typedef struct {
    const cvd_cell *cell;
    const float *matrices, *vectors;
    double *h, *c, *spare, *x; /* x has every gate's share of the input */
} walk;

static double product(const walk *w, int gate, int unit, const double *vector)
{
    const int64_t hidden = w->cell->hidden;
    double sum = 0;
    for (int64_t k = 0; k < hidden; k++)
        sum += w->matrices[(gate * hidden + unit) * hidden + k] * vector[k];
    return sum;
}

/* The function of a gate's share of the input, plus `rest`. */
static double open_gate(const walk *w, int function, int gate, int unit, double rest)
{
    const double limit = w->cell->clip > 0 ? w->cell->clip : INFINITY;
    const double sum = w->x[gate * w->cell->hidden + unit] + rest;
    return cvd_function_value(w->cell->functions[function],
                              sum > limit    ? limit
                              : sum < -limit ? -limit
                                             : sum,
                              0);
}

static double lstm_gate(const walk *w, int gate, int unit)
{
    const double peep =
        w->cell->peepholes ? w->vectors[gate * w->cell->hidden + unit] * w->c[unit] : 0;
    return open_gate(w, 0, gate, unit, product(w, gate, unit, w->h) + peep);
}

static double lstm_unit(const walk *w, int unit)
{
    const double input = lstm_gate(w, CVD_LSTM_INPUT, unit);
    const double forget = w->cell->input_forget ? 1 - input : lstm_gate(w, CVD_LSTM_FORGET, unit);
    const double news = open_gate(w, 1, CVD_LSTM_CELL, unit, product(w, CVD_LSTM_CELL, unit, w->h));
    w->c[unit] = forget * w->c[unit] + input * news;
    return lstm_gate(w, CVD_LSTM_OUTPUT, unit) *
           cvd_function_value(w->cell->functions[2], w->c[unit], 0);
}

static double gru_gate(const walk *w, int gate, int unit)
{
    return open_gate(w, 0, gate, unit, product(w, gate, unit, w->h));
}

/* A GRU has no c, so that holds its h times the reset gate. */
static double gru_unit(const walk *w, int unit)
{
    const double past = w->cell->linear_before_reset
                            ? gru_gate(w, CVD_GRU_RESET, unit) *
                                  (product(w, CVD_GRU_HIDDEN, unit, w->h) + w->vectors[unit])
                            : product(w, CVD_GRU_HIDDEN, unit, w->c);
    const double update = gru_gate(w, CVD_GRU_UPDATE, unit);
    return (1 - update) * open_gate(w, 1, CVD_GRU_HIDDEN, unit, past) + update * w->h[unit];
}

static void take_step(const walk *w)
{
    const cvd_cell *cell = w->cell;
    for (int unit = 0; cvd_cell_resets_first(cell) && unit < cell->hidden; unit++)
        w->c[unit] = gru_gate(w, CVD_GRU_RESET, unit) * w->h[unit];
    for (int unit = 0; unit < cell->hidden; unit++)
        w->spare[unit] = cell->gates == CVD_LSTM_GATES ? lstm_unit(w, unit)
                         : cell->gates == CVD_GRU_GATES
                             ? gru_unit(w, unit)
                             : open_gate(w, 0, 0, unit, product(w, 0, unit, w->h));
    for (int unit = 0; unit < cell->hidden; unit++)
        w->h[unit] = w->spare[unit];
}

static double read_at(const cvd_operands *x, int input, int64_t image, int64_t pixel,
                      int64_t channel)
{
    const int64_t width = x->input_dims[input][CVD_W];
    return x->read(x, input, (cvd_point){image, channel, pixel / width, pixel % width});
}

static void walk_sequence(const cvd_operands *x, const walk *w, int64_t image, int64_t sequence,
                          int direction, double *const *outputs)
{
    const cvd_cell *cell = w->cell;
    const int64_t hidden = cell->hidden, width = cvd_cell_directions(cell) * hidden;
    const int64_t first = direction * hidden, states = cvd_cell_states(cell);
    double *const state[] = {w->h, w->c};
    for (int64_t s = 0; s < states; s++)
        for (int64_t i = 0; i < hidden; i++)
            state[s][i] =
                x->input_count > 1 ? read_at(x, 1, image, sequence, s * width + first + i) : 0;
    for (int turn = 0; turn < cell->steps; turn++) {
        const int64_t pixel =
            sequence * cell->steps + (direction || cell->reverse ? cell->steps - 1 - turn : turn);
        const bool used = x->input_count < 3 || read_at(x, 2, image, pixel, 0) != 0;
        for (int64_t i = 0; i < cell->gates * hidden; i++)
            w->x[i] = read_at(x, 0, image, pixel, first * cell->gates + i);
        if (used)
            take_step(w);
        for (int64_t i = 0; i < hidden; i++)
            outputs[0][pixel * width + first + i] = used ? w->h[i] : 0;
    }
    for (int64_t s = 0; s < states; s++)
        for (int64_t i = 0; i < hidden; i++)
            outputs[1][(sequence * states + s) * width + first + i] = state[s][i];
}

static bool reference_image(const cvd_operands *x, int64_t image, double *const *outputs)
{
    const cvd_cell *cell = &x->operation->recurrent;
    const int64_t hidden = cell->hidden, pixels = x->output_dims[CVD_H] * x->output_dims[CVD_W];
    double *room = calloc((size_t)((3 + cell->gates) * hidden), sizeof *room);
    for (int direction = 0; room && direction < cvd_cell_directions(cell); direction++) {
        const walk w = {cell,
                        x->weights + cvd_cell_matrices_at(cell, direction),
                        x->weights + cvd_cell_vectors_at(cell, direction),
                        room,
                        room + hidden,
                        room + 2 * hidden,
                        room + 3 * hidden};
        for (int64_t sequence = 0; sequence < pixels / cell->steps; sequence++)
            walk_sequence(x, &w, image, sequence, direction, outputs);
    }
    const bool made = room != NULL;
    free(room);
    return made;
}

/* Most steps are in use. Small weights keep a state from growing, whatever the activations are. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    (void)random;
    for (int64_t i = 0; input == 2 && i < count; i++)
        values[i] = values[i] > -0.6F ? 1 : 0;
    for (int64_t i = 0; input == CVD_WEIGHTS && operation->recurrent.gates == 1 && i < count; i++)
        values[i] /= 2;
}

const cvd_operator cvd_op_recurrent = {
    .name = "recurrent",
    .attributes = {{CVD_ATTRIBUTE("gates", INT, recurrent.gates), .required = true},
                   {CVD_ATTRIBUTE("hidden", INT, recurrent.hidden), .required = true},
                   {CVD_ATTRIBUTE("steps", INT, recurrent.steps), .required = true},
                   {CVD_ATTRIBUTE("activations", FUNCTIONS, recurrent.functions), .required = true},
                   {CVD_ATTRIBUTE("bidirectional", FLAG, recurrent.bidirectional)},
                   {CVD_ATTRIBUTE("reverse", FLAG, recurrent.reverse)},
                   {CVD_ATTRIBUTE("clip", FLOAT, recurrent.clip)},
                   {CVD_ATTRIBUTE("peepholes", FLAG, recurrent.peepholes)},
                   {CVD_ATTRIBUTE("input_forget", FLAG, recurrent.input_forget)},
                   {CVD_ATTRIBUTE("linear_before_reset", FLAG, recurrent.linear_before_reset)}},
    .least_inputs = 1,
    .most_inputs = 3,
    .further_outputs = 1,
    .multiply_adds = true,
    .infer = infer,
    .weights = weights,
    .terms = terms,
    .reference_image = reference_image,
    .test_data = test_data,
};
