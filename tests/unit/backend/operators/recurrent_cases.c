#include "backend/operators/recurrent_cases.h"

#include "base/arith.h"
#include "runner.h"

#include <math.h>
#include <stdio.h>

enum { RNN = CVD_RNN_GATES, GRU = CVD_GRU_GATES, LSTM = CVD_LSTM_GATES };

typedef struct {
    cvd_cell cell; /* without functions, it gets the usual ones */
    int sequences; /* of an image */
    int inputs;
} row;

static void add_row(cvd_builder *b, row r)
{
    cvd_cell *cell = &r.cell;
    if (cell->functions[0].kind == CVD_FN_COPY)
        for (int i = 0; i < CVD_CELL_FUNCTIONS; i++)
            cell->functions[i].kind = i == 0 && cell->gates != RNN ? CVD_FN_SIGMOID : CVD_FN_TANH;
    const int64_t images = b->graph->batched ? CVD_BATCH : 1;
    const int64_t width = (int64_t)cvd_cell_directions(cell) * cell->hidden;
    const cvd_shape shapes[] = {{4, {images, cell->gates * width, r.sequences, cell->steps}},
                                {4, {images, cvd_cell_states(cell) * width, r.sequences, 1}},
                                {4, {images, 1, r.sequences, cell->steps}}};
    int inputs[CVD_COUNT(shapes)], output;
    for (int i = 0; i < r.inputs; i++) {
        char name[16];
        snprintf(name, sizeof name, "x%d", b->graph->input_count);
        assert_ok(cvd_graph_add_input(b->graph, name, &shapes[i], &inputs[i], &b->error),
                  &b->error);
    }
    const cvd_operation operation = {.op = CVD_OP_RECURRENT, .recurrent = *cell};
    assert_ok(cvd_graph_add_layer(b->graph, "layer", &operation, inputs, r.inputs, NULL, &output,
                                  &b->error),
              &b->error);
}

/* Sizes on either side of where a panel, a block's registers and a cluster's are full. */
void usual_recurrences(cvd_builder *b)
{
    static const row rows[] = {
        {{LSTM, 1, .steps = 1}, 1, 1},
        {{LSTM, 7, .steps = 40, .bidirectional = true}, 3, 3},
        {{LSTM, 64, .steps = 5, .reverse = true}, 1, 2},
        {{LSTM, 65, .steps = 4, .clip = 0.6F}, 2, 3},
        {{LSTM, 256, .steps = 3, .bidirectional = true}, 1, 1},
        {{LSTM, 257, .steps = 2}, 1, 2},
        {{LSTM, 5, .steps = 3}, 53, 2}, /* more sequences than a thread takes at once */
        {{GRU, 33, .steps = 6, .bidirectional = true, .linear_before_reset = true}, 4, 3},
        {{GRU, 128, .steps = 3, .linear_before_reset = true, .clip = 0.6F}, 1, 1},
        {{GRU, 201, .steps = 3, .reverse = true, .linear_before_reset = true}, 3, 2},
        {{RNN, 3, .steps = 9, .bidirectional = true}, 2, 3},
        {{RNN, 100, .steps = 4}, 1, 1},
        {{RNN, 250, .steps = 3}, 2, 2},
    };
    for (size_t i = 0; i < CVD_COUNT(rows); i++)
        add_row(b, rows[i]);
}

void unusual_recurrences(cvd_builder *b)
{
    static const row rows[] = {
        {{LSTM, 19, .steps = 5, .bidirectional = true, .peepholes = true}, 2, 3},
        {{LSTM, 8, .steps = 4, .peepholes = true, .input_forget = true, .clip = 0.6F}, 1, 2},
        {{LSTM, 9, .steps = 4,
          .functions = {{CVD_FN_HARD_SIGMOID, 0.2F, 0.5F},
                        {CVD_FN_SOFTSIGN, 0, 0},
                        {CVD_FN_SCALED_TANH, 1.5F, 0.5F}}},
         2,
         1},
        {{GRU, 35, .steps = 5, .bidirectional = true}, 2, 3},
        {{GRU, 400, .steps = 2, .clip = 0.6F},
         1,
         2}, /* more rows of weights than a block has threads */
        {{RNN, 17, .steps = 6, .reverse = true, .functions = {{CVD_FN_CLIP, 0, INFINITY}}}, 2, 2},
    };
    for (size_t i = 0; i < CVD_COUNT(rows); i++)
        add_row(b, rows[i]);
}
