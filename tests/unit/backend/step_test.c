#include "backend/cases.h"
#include "base/arith.h"
#include "runner.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static const step_case block = {.in = {8, 128, 56, 56},
                                .k = 64,
                                .size = {3, 3},
                                .stride = {2, 2},
                                .pad = {1, 1, 1, 1},
                                .residual = RESIDUAL_OWN,
                                .relu = true};

static void assert_text(void (*write)(const cvd_step *, cvd_text *), const cvd_step *step,
                        const char *expected)
{
    cvd_text text = {0};
    write(step, &text);
    ck_assert_str_eq(text.data, expected);
    cvd_text_free(&text);
}

/* Stored caches are looked up by this text. */
START_TEST(key_keeps_its_form)
{
    const cvd_step step = case_step(&block, CVD_FP16);
    assert_text(cvd_step_key, &step,
                "fp16; v2=conv(v0,v1) window=3x3 stride=2x2 dilation=1x1 pad=1,1,1,1 filters=64 "
                "groups=1 relu; v0 in f16 8x128x56x56 strides=401408,1,7168,128; "
                "v1 in f16 8x64x28x28 strides=50176,1,1792,64; "
                "v2 out f16 8x64x28x28 strides=50176,1,1792,64");
}
END_TEST

#define FIELD(name)                                                                                \
    {                                                                                              \
#name, offsetof(cvd_step, name)                                                            \
    }
#define PAIR(name) FIELD(name[0]), FIELD(name[1]) /* NOLINT(bugprone-macro-parentheses) */

static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    FIELD(precision),
    FIELD(node_count),
    FIELD(value_count),
    FIELD(nodes[0].operation.op),
    FIELD(nodes[0].operation.activation),
    PAIR(nodes[0].operation.conv.window.size),
    PAIR(nodes[0].operation.conv.window.stride),
    PAIR(nodes[0].operation.conv.window.dilation),
    PAIR(nodes[0].operation.conv.window.pad_before),
    PAIR(nodes[0].operation.conv.window.pad_after),
    FIELD(nodes[0].operation.conv.filters),
    FIELD(nodes[0].operation.conv.groups),
    FIELD(nodes[0].input_count),
    PAIR(nodes[0].inputs),
    FIELD(nodes[0].output),
    FIELD(nodes[0].tied),
    FIELD(nodes[1].operation.op),
    FIELD(nodes[1].operation.pool.window.stride[1]),
    FIELD(values[0].role),
    FIELD(values[0].view.type),
    PAIR(values[0].view.dims),
    FIELD(values[0].view.dims[2]),
    FIELD(values[0].view.dims[3]),
    PAIR(values[0].view.strides),
    FIELD(values[0].view.strides[2]),
    FIELD(values[0].view.strides[3]),
    FIELD(values[1].view.strides[CVD_W]),
    FIELD(values[2].role),
    FIELD(values[3].view.strides[CVD_W]),
};

#define ATTRIBUTE(op, name)                                                                        \
    {                                                                                              \
        op, #name, offsetof(cvd_operation, name)                                                   \
    }

static const struct {
    cvd_op op;
    const char *name;
    size_t offset;
} attributes[] = {
    ATTRIBUTE(CVD_OP_MAP, map.nest.rank),
    ATTRIBUTE(CVD_OP_MAP, map.nest.sizes[1]),
    ATTRIBUTE(CVD_OP_REDUCE, reduce.nest.marked),
    ATTRIBUTE(CVD_OP_MAP, map.nest.per_image),
    ATTRIBUTE(CVD_OP_MAP, map.nest.operand_count),
    ATTRIBUTE(CVD_OP_MAP, map.nest.operands[0].start.pixels),
    ATTRIBUTE(CVD_OP_MAP, map.nest.operands[0].start.channels),
    ATTRIBUTE(CVD_OP_MAP, map.nest.operands[1].steps[1].pixels),
    ATTRIBUTE(CVD_OP_MAP, map.nest.operands[1].steps[1].channels),
    ATTRIBUTE(CVD_OP_MAP, map.nest.operands[1].in_weights),
    ATTRIBUTE(CVD_OP_MAP, map.nest.output.steps[0].pixels),
    ATTRIBUTE(CVD_OP_MAP, map.function.kind),
    ATTRIBUTE(CVD_OP_NORMALISE, normalise.epsilon),
    ATTRIBUTE(CVD_OP_MAP, map.function.beta),
    ATTRIBUTE(CVD_OP_REDUCE, reduce.fold),
    ATTRIBUTE(CVD_OP_RESAMPLE, resample.fold),
    ATTRIBUTE(CVD_OP_RESAMPLE, resample.taps),
    ATTRIBUTE(CVD_OP_RESAMPLE, resample.nest.extent),
    ATTRIBUTE(CVD_OP_CONCAT, concat.run),
    ATTRIBUTE(CVD_OP_AVG_POOL, pool.count_padding),
    ATTRIBUTE(CVD_OP_MAP, map.function.alpha),
    ATTRIBUTE(CVD_OP_MAP, map.nest.weight_count),
};

/* Leaves enumerations and counts valid. */
static void change_field(void *object, size_t offset)
{
    unsigned char *low_byte = (unsigned char *)object + offset;
    *low_byte = *low_byte ? *low_byte - 1 : 1;
}

static bool keys_are_equal(const cvd_step *a, const cvd_step *b)
{
    cvd_text left = {0}, right = {0};
    cvd_step_key(a, &left);
    cvd_step_key(b, &right);
    const bool equal = strcmp(left.data, right.data) == 0;
    cvd_text_free(&left);
    cvd_text_free(&right);
    return equal;
}

START_TEST(every_field_changes_the_key)
{
    step_case row = block;
    row.pool[0] = row.pool[1] = 2;
    const cvd_step step = case_step(&row, CVD_FP16);
    cvd_step changed = step;
    changed.nodes[0].weights = changed.nodes[0].bias = &(const float){1};
    ck_assert(keys_are_equal(&step, &changed));

    change_field(&changed, fields[_i].offset);
    ck_assert_msg(!keys_are_equal(&step, &changed), "%s is not in the key", fields[_i].name);
}
END_TEST

START_TEST(every_attribute_changes_the_key)
{
    cvd_step step = case_step(&block, CVD_FP16);
    memset(&step.nodes[0].operation, 0, sizeof(cvd_operation));
    step.nodes[0].operation.op = attributes[_i].op;
    cvd_loop_nest *nest = cvd_operation_nest(&step.nodes[0].operation);
    if (nest)
        *nest = (cvd_loop_nest){.rank = 2, .sizes = {3, 5}, .operand_count = 2};
    cvd_step changed = step;
    change_field(&changed.nodes[0].operation, attributes[_i].offset);
    ck_assert_msg(!keys_are_equal(&step, &changed), "%s is not in the key", attributes[_i].name);
}
END_TEST

static const struct {
    step_case step;
    const char *summary;
} summaries[] = {
    {{.in = {2, 128, 57, 57}, .k = 128, .size = {3, 3}, .stride = {2, 2}, .relu = true},
     "conv 3x3/2 128x57x57>128x28x28 relu"},
    {{.in = {2, 8, 9, 9},
      .k = 8,
      .size = {1, 3},
      .stride = {2, 1},
      .dilation = {2, 2},
      .groups = 4,
      .residual = RESIDUAL_OWN},
     "conv 1x3/2x1 d2 g4 8x9x9>8x5x5 add"},
    {{.in = {2, 3, 8, 8}, .k = 4, .pool = {2, 2, 0}},
     "conv 1x1 3x8x8>4x8x8 + max_pool 2x2/2 4x8x8>4x4x4"},
    {{.in = {2, 10, 1, 1}, .op = CVD_OP_SOFTMAX}, "softmax 10x1x1>10x1x1"},
};

START_TEST(summary_is_short)
{
    const cvd_step step = case_step(&summaries[_i].step, CVD_FP32);
    assert_text(cvd_step_summary, &step, summaries[_i].summary);
}
END_TEST

START_TEST(roofline_terms)
{
    const cvd_step step = case_step(&block, CVD_FP16);
    ck_assert_double_eq(cvd_step_flops(&step), 2.0 * 8 * 28 * 28 * 64 * 128 * 9);
    ck_assert_double_eq(cvd_step_bytes(&step),
                        2.0 * (8 * 128 * 56 * 56 + 2 * 8 * 64 * 28 * 28 + 64 * 128 * 9) + 4 * 64);
}
END_TEST

/* image [3, 6, 4] -> conv of 10 filters -> that added to itself. */
static cvd_graph *make_graph(bool conv_is_an_output)
{
    const cvd_shape shape = {4, {CVD_BATCH, 3, 6, 4}};
    const cvd_operation add = {.op = CVD_OP_ADD};
    const cvd_operation conv =
        case_step(&(step_case){.in = {1, 3, 6, 4}, .k = 10}, CVD_FP32).nodes[0].operation;
    cvd_graph *graph = NULL;
    cvd_error err;
    int image = 0, maps = 0, sum = 0;
    assert_ok(cvd_graph_create(&graph, true, &err), &err);
    assert_ok(cvd_graph_add_input(graph, "image", &shape, &image, &err), &err);
    assert_ok(cvd_graph_add_layer(graph, "conv", &conv, &image, 1, NULL, &maps, &err), &err);
    assert_ok(cvd_graph_add_layer(graph, "add", &add, (int[]){maps, maps}, 2, NULL, &sum, &err),
              &err);
    assert_ok(cvd_graph_add_output(graph, "sum", sum, &err), &err);
    if (conv_is_an_output)
        assert_ok(cvd_graph_add_output(graph, "maps", maps, &err), &err);
    return graph;
}

START_TEST(only_a_private_tensor_is_inner)
{
    cvd_graph *graph = make_graph(_i);
    int tensors[CVD_MAX_VALUES];
    const cvd_step step = cvd_step_from_layers(graph, (int[]){0, 1}, 2, 5, CVD_FP16, tensors);
    ck_assert_int_eq(step.value_count, 3);
    ck_assert_int_eq(step.values[0].role, CVD_VALUE_INPUT);
    ck_assert_int_eq(step.values[1].role, _i ? CVD_VALUE_OUTPUT : CVD_VALUE_INNER);
    ck_assert_int_eq(step.values[2].role, CVD_VALUE_OUTPUT);
    ck_assert_int_eq(step.nodes[1].inputs[0], step.nodes[1].inputs[1]);
    ck_assert_int_eq(tensors[2], graph->outputs[0].tensor);
    ck_assert_ptr_eq(step.nodes[0].weights, graph->layers[0].weights);
    ck_assert_uint_eq(cvd_node_weight_count(&step, &step.nodes[0]), 30);
    ck_assert_uint_eq(cvd_node_bias_count(&step, &step.nodes[0]), 10);
    ck_assert_uint_eq(cvd_node_bias_count(&step, &step.nodes[1]), 0);
    cvd_graph_destroy(graph);
}
END_TEST

/* Packing divides the weights by them, which in floating point nothing would undo. */
START_TEST(only_a_quantised_convolution_has_weight_scales)
{
    cvd_graph *graph = make_graph(false);
    const float *scales = graph->layers[0].weight_scales = calloc(10, sizeof(float));
    if (_i)
        graph->tensors[graph->inputs[0].tensor].quantisation = (cvd_quantisation){CVD_I8, 0.5F};
    int tensors[CVD_MAX_VALUES];
    const cvd_step step =
        cvd_step_from_layers(graph, (int[]){0}, 1, 5, _i ? CVD_INT8 : CVD_FP32, tensors);
    ck_assert_ptr_eq(step.nodes[0].weight_scales, _i ? scales : NULL);
    cvd_graph_destroy(graph);
}
END_TEST

START_TEST(pitches_are_padded_but_for_images)
{
    cvd_graph *graph = make_graph(false);
    const int image = graph->inputs[0].tensor, sum = graph->outputs[0].tensor;
    ck_assert_int_eq(cvd_tensor_view(graph, image, 5, CVD_FP16).strides[CVD_W], 3);
    ck_assert_int_eq(cvd_tensor_view(graph, sum, 5, CVD_TF32).strides[CVD_W], 12);
    const cvd_view view = cvd_tensor_view(graph, sum, 5, CVD_FP16);
    ck_assert_int_eq(view.strides[CVD_W], 16);
    ck_assert_uint_eq(cvd_view_bytes(&view), 3840);
    cvd_graph_destroy(graph);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("step");
    TCase *tests = tcase_create("step");
    tcase_add_test(tests, key_keeps_its_form);
    tcase_add_loop_test(tests, every_field_changes_the_key, 0, CVD_COUNT(fields));
    tcase_add_loop_test(tests, every_attribute_changes_the_key, 0, CVD_COUNT(attributes));
    tcase_add_loop_test(tests, summary_is_short, 0, CVD_COUNT(summaries));
    tcase_add_test(tests, roofline_terms);
    tcase_add_loop_test(tests, only_a_private_tensor_is_inner, 0, 2);
    tcase_add_loop_test(tests, only_a_quantised_convolution_has_weight_scales, 0, 2);
    tcase_add_test(tests, pitches_are_padded_but_for_images);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
