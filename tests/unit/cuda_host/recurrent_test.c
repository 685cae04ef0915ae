/* The persistent recurrence's tilings hold every weight and every sequence, and fit a block. */
#include "ops/recurrent/persistent_tiling.h"
#include "runner.h"

static const cvd_gpu hopper = {9, 0, 132}, turing = {7, 5, 40};

static cvd_step lstm_step(int hidden, int sequences)
{
    const cvd_cell cell = {
        .gates = CVD_LSTM_GATES,
        .hidden = hidden,
        .steps = 79,
        .bidirectional = true,
        .functions = {{.kind = CVD_FN_SIGMOID}, {.kind = CVD_FN_TANH}, {.kind = CVD_FN_TANH}}};
    cvd_step step = {.node_count = 1, .value_count = 1};
    step.nodes[0].operation = (cvd_operation){.op = CVD_OP_RECURRENT, .recurrent = cell};
    step.values[0].view =
        cvd_view_make(CVD_F32, sequences, 2L * hidden, 1, cell.steps, 2L * hidden);
    return step;
}

START_TEST(tilings_cover_the_layer)
{
    const cvd_gpu *gpu = _i ? &turing : &hopper;
    for (int hidden = 1; hidden <= 300; hidden++) {
        const int sequences = 1 + hidden * 7 % 33;
        const cvd_step step = lstm_step(hidden, sequences);
        const bool refused = cvd_persistent_refusal(&step, gpu) != NULL;
        ck_assert_int_eq(refused, hidden > (_i ? 64 : 256));
        cvd_config configs[CVD_MAX_CONFIGS];
        const size_t count = refused ? 0 : cvd_persistent_configs(&step, gpu, configs);
        ck_assert(refused || count > 0);
        for (size_t i = 0; i < count; i++) {
            const cvd_persistent_tiling t = cvd_persistent_tiling_of(&step, &configs[i]);
            ck_assert(t.units * t.blocks >= hidden && t.depth * CVD_UNIT_LANES >= hidden);
            ck_assert(t.rows * t.groups >= sequences && t.rows * (t.groups - 1) < sequences);
            ck_assert(t.units <= CVD_MOST_UNITS(t.depth) && t.units * CVD_UNIT_LANES % 32 == 0);
            ck_assert(t.rows <= CVD_UNIT_LANES && t.blocks <= (_i ? 1 : CVD_MOST_CLUSTER));
        }
    }
}
END_TEST

START_TEST(a_team_holds_each_column_once)
{
    const int depth = 8 << _i;
    int holders[CVD_MOST_DEPTH * CVD_UNIT_LANES] = {0};
    for (int lane = 0; lane < CVD_UNIT_LANES; lane++)
        for (int index = 0; index < depth; index++)
            holders[cvd_persistent_column(lane, index)]++;
    for (int column = 0; column < depth * CVD_UNIT_LANES; column++)
        ck_assert_int_eq(holders[column], 1);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("recurrent");
    TCase *tests = tcase_create("recurrent");
    tcase_add_loop_test(tests, tilings_cover_the_layer, 0, 2);
    tcase_add_loop_test(tests, a_team_holds_each_column_once, 0, 3);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
