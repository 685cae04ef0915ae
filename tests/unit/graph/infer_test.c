#include "runner.h"

#include "base/arith.h"
#include "graph/graph.h"
#include "graph/infer.h"

/* clang-format off */
#define IMAGE(c, h, w) {4, {CVD_BATCH, c, h, w}}
#define SQUARE(size, stride, dilation, before, after)                                              \
    {{size, size}, {stride, stride}, {dilation, dilation}, {before, before}, {after, after}}
#define CONV(k, g, ...) {.op = CVD_OP_CONV, .conv = {.filters = (k), .groups = (g), .window = __VA_ARGS__}}
#define POOL(...) {.op = CVD_OP_MAX_POOL, .pool.window = __VA_ARGS__}
/* clang-format on */

static const struct {
    const char *why;
    cvd_operation operation;
    cvd_shape input;
    const char *output, *weights;
} accepted[] = {
    {"the output size rounds down", CONV(64, 1, SQUARE(7, 2, 1, 3, 3)), IMAGE(3, 224, 224),
     "[N, 64, 112, 112]", "[64, 3, 7, 7]"},
    {"each axis and side has its own numbers", CONV(6, 2, {{3, 2}, {1, 3}, {2, 1}, {0, 4}, {1, 0}}),
     IMAGE(4, 9, 10), "[N, 6, 6, 5]", "[6, 2, 3, 2]"},
    {"a conv may see only padding", CONV(1, 1, SQUARE(1, 1, 1, 2, 2)), IMAGE(1, 1, 1),
     "[N, 1, 5, 5]", "[1, 1, 1, 1]"},
    {"a fixed batch stays", POOL(SQUARE(2, 2, 1, 0, 0)), {4, {5, 3, 7, 7}}, "[5, 3, 3, 3]", "[]"},
    {"linear flattens",
     {.op = CVD_OP_LINEAR, .linear.features = 5},
     IMAGE(2, 3, 4),
     "[N, 5]",
     "[5, 24]"},
    {"flatten", {.op = CVD_OP_FLATTEN}, IMAGE(2, 3, 4), "[N, 24]", "[]"},
    {"global pool", {.op = CVD_OP_GLOBAL_AVG_POOL}, IMAGE(2, 3, 4), "[N, 2, 1, 1]", "[]"},
    {"scale of features", {.op = CVD_OP_SCALE}, {2, {CVD_BATCH, 7}}, "[N, 7]", "[7]"},
};

START_TEST(shapes_are_inferred)
{
    cvd_error err;
    cvd_inferred out;
    ck_assert_msg(cvd_infer_layer(&accepted[_i].operation, &accepted[_i].input, 1, NULL, &out,
                                  &err) == CVD_OK,
                  "%s: %s", accepted[_i].why, err.text);
    const cvd_shape_text output = cvd_shape_format(&out.outputs[0]);
    const cvd_shape_text weights = cvd_shape_format(&out.weights);
    ck_assert_str_eq(output.text, accepted[_i].output);
    ck_assert_str_eq(weights.text, accepted[_i].weights);
}
END_TEST

static const struct {
    const char *message;
    cvd_operation operation;
    cvd_shape inputs[2];
} refused[] = {
    {"48 input channels do not divide into 5 groups",
     CONV(10, 5, SQUARE(1, 1, 1, 0, 0)),
     {IMAGE(48, 4, 4)}},
    {"7 filters do not divide into 2 groups", CONV(7, 2, SQUARE(1, 1, 1, 0, 0)), {IMAGE(4, 4, 4)}},
    {"groups is 0", CONV(4, 0, SQUARE(1, 1, 1, 0, 0)), {IMAGE(4, 4, 4)}},
    {"stride is 0", CONV(4, 1, SQUARE(1, 0, 1, 0, 0)), {IMAGE(4, 4, 4)}},
    {"pad is -1", CONV(4, 1, SQUARE(1, 1, 1, 0, -1)), {IMAGE(4, 4, 4)}},
    {"does not fit the width", CONV(4, 1, SQUARE(3, 2, 2, 0, 0)), {IMAGE(4, 5, 4)}},
    {"does not fit the height", CONV(4, 1, SQUARE(65536, 1, 65536, 0, 0)), {IMAGE(4, 5, 4)}},
    {"needs channels, height and width", POOL(SQUARE(1, 1, 1, 0, 0)), {{2, {CVD_BATCH, 4}}}},
    {"an output of shape", CONV(1 << 30, 1, SQUARE(1, 1, 1, 65536, 65536)), {IMAGE(1, 1, 1)}},
    {"weights of shape", {.op = CVD_OP_LINEAR, .linear.features = 1 << 30}, {IMAGE(2, 1, 1)}},
    {"cannot add [N, 2, 4, 4] and [N, 2, 4, 1]",
     {.op = CVD_OP_ADD},
     {IMAGE(2, 4, 4), IMAGE(2, 4, 1)}},
    {"cannot add [N, 2, 2, 2] and [N, 2, 4, 4]",
     CONV(2, 1, SQUARE(1, 2, 1, 0, 0)),
     {IMAGE(2, 4, 4), IMAGE(2, 4, 4)}},
    {"add takes 2 inputs, not 1", {.op = CVD_OP_ADD}, {IMAGE(2, 4, 4)}},
};

START_TEST(bad_layers_are_refused)
{
    cvd_error err;
    cvd_inferred out;
    const int input_count = refused[_i].inputs[1].rank > 0 ? 2 : 1;
    ck_assert_int_eq(
        cvd_infer_layer(&refused[_i].operation, refused[_i].inputs, input_count, NULL, &out, &err),
        CVD_EINVAL);
    ck_assert_msg(strstr(err.text, refused[_i].message), "%s", err.text);
}
END_TEST

/* Slides the window by hand; 0 if it never fits or is ever empty. */
static int count_sound_windows(const cvd_window *window, int extent)
{
    const int reach = (window->size[0] - 1) * window->dilation[0];
    int count = 0;
    for (int start = -window->pad_before[0]; start + reach < extent + window->pad_after[0];
         start += window->stride[0], count++) {
        bool holds_pixel = false;
        for (int at = start; at <= start + reach; at += window->dilation[0])
            holds_pixel |= at >= 0 && at < extent;
        if (!holds_pixel)
            return 0;
    }
    return count;
}

START_TEST(a_pool_is_accepted_just_when_no_window_is_empty)
{
    for (int bits = 0; bits < 1 << 14; bits++) {
        const int extent = 1 + (bits >> 12);
        const cvd_operation pool = POOL(SQUARE(1 + (bits & 3), 1 + (bits >> 2 & 3),
                                               1 + (bits >> 4 & 3), bits >> 6 & 7, bits >> 9 & 7));
        const cvd_shape input = IMAGE(1, extent, extent);
        cvd_error err;
        cvd_inferred out;
        const bool taken = cvd_infer_layer(&pool, &input, 1, NULL, &out, &err) == CVD_OK;
        if ((taken ? out.outputs[0].dims[2] : 0) != count_sound_windows(&pool.pool.window, extent))
            ck_abort_msg("case %d was %s", bits, taken ? "accepted" : err.text);
    }
}
END_TEST

static const struct {
    const char *message;
    bool batched;
    cvd_shape shape;
} bad_inputs[] = {
    {"[channels, height, width] or [features]", true, {3, {CVD_BATCH, 8, 8}}},
    {"no open batch axis", true, {2, {1, 8}}},
    {"is -1", false, {2, {CVD_BATCH, 8}}},
    {"is 0", true, IMAGE(3, 0, 8)},
    {"would pass the limit", false, {4, {1 << 20, 1 << 20, 1 << 20, 1 << 20}}},
};

START_TEST(bad_inputs_leave_the_graph_empty)
{
    cvd_error err;
    cvd_graph *graph;
    int tensor;
    assert_ok(cvd_graph_create(&graph, bad_inputs[_i].batched, &err), &err);
    ck_assert_int_eq(cvd_graph_add_input(graph, "x", &bad_inputs[_i].shape, &tensor, &err),
                     CVD_EINVAL);
    ck_assert_msg(strstr(err.text, bad_inputs[_i].message), "%s", err.text);
    ck_assert_int_eq(graph->tensor_count + graph->input_count, 0);
    cvd_graph_destroy(graph);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("infer");
    TCase *tests = tcase_create("infer");
    tcase_add_loop_test(tests, shapes_are_inferred, 0, CVD_COUNT(accepted));
    tcase_add_loop_test(tests, bad_layers_are_refused, 0, CVD_COUNT(refused));
    tcase_add_test(tests, a_pool_is_accepted_just_when_no_window_is_empty);
    tcase_add_loop_test(tests, bad_inputs_leave_the_graph_empty, 0, CVD_COUNT(bad_inputs));
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
