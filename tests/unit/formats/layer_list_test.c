/* What a sound layer list means. */
#include "formats/files.h"

#include "base/arith.h"
#include "formats/layer_list/layer_list.h"
#include "formats/text_file.h"

static void assert_shape(const cvd_graph *graph, const cvd_port *port, const char *name,
                         const char *shape)
{
    const cvd_shape_text actual = cvd_shape_format(&graph->tensors[port->tensor].shape);
    ck_assert_str_eq(port->name, name);
    ck_assert_str_eq(actual.text, shape);
}

static const struct {
    const char *layer;
    cvd_window window; /* size, stride, dilation, before, after */
    bool count_padding;
} windows[] = {
    {"{'op': 'max_pool', 'kernel': [2, 3]}", {{2, 3}, {2, 3}, {1, 1}, {0, 0}, {0, 0}}, false},
    {"{'op': 'max_pool', 'kernel': 2.0, 'stride': 1, 'dilation': [1, 2], 'pad': [0, 1]}",
     {{2, 2}, {1, 1}, {1, 2}, {0, 1}, {0, 1}},
     false},
    {"{'op': 'avg_pool', 'kernel': 4, 'stride': [1, 2], 'pad': [0, 1, 2, 3]}",
     {{4, 4}, {1, 2}, {1, 1}, {0, 1}, {2, 3}},
     true},
    {"{'op': 'avg_pool', 'kernel': 3, 'pad': 1, 'count_include_pad': false}",
     {{3, 3}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
     false},
};

START_TEST(windows_have_short_forms_and_defaults)
{
    write_layers(windows[_i].layer);
    cvd_model *model = assert_loads(NULL);
    const cvd_operation *operation = &model->graph->layers[0].operation;
    ck_assert_mem_eq(&operation->pool.window, &windows[_i].window, sizeof(cvd_window));
    ck_assert_int_eq(operation->pool.count_padding, windows[_i].count_padding);
    ck_assert_str_eq(model->name, "m");
    ck_assert_str_eq(model->graph->outputs[0].name, "output");
    cvd_model_destroy(model);
}
END_TEST

static const char two_inputs[] =
    "{'name': 'pair', 'inputs': ["
    "  {'name': 'a', 'shape': [2, 4, 4], 'scale': 0.5, 'mean': [1, 3], 'std': 4},"
    "  {'name': 'b', 'shape': [5]}],"
    "'layers': [{'name': 'flat', 'op': 'flatten', 'from': 'a'},"
    "  {'name': 'soft', 'op': 'softmax', 'from': ['b']}], 'outputs': ['soft', 'flat']}";

START_TEST(ports_keep_their_order_and_pixel_rules)
{
    write_json("m.json", two_inputs);
    cvd_model *model = assert_loads(NULL);
    const cvd_graph *graph = model->graph;
    ck_assert_str_eq(model->name, "pair");
    assert_shape(graph, &graph->outputs[0], "soft", "[N, 5]");
    assert_shape(graph, &graph->outputs[1], "flat", "[N, 32]");
    ck_assert_float_eq(graph->inputs[0].pixel_gain[1], 0.125F);
    ck_assert_float_eq(graph->inputs[0].pixel_bias[0], -0.25F);
    ck_assert_float_eq(graph->inputs[0].pixel_bias[1], -0.75F);
    ck_assert_float_eq(graph->inputs[1].pixel_gain[4], 1.0F / 255);
    ck_assert_float_eq(graph->inputs[1].pixel_bias[4], 0);
    cvd_model_destroy(model);
}
END_TEST

START_TEST(options_beat_the_file)
{
    write_json("m.json", two_inputs);
    const char *const shapes[] = {"a=2x3x7"};
    cvd_model *model = assert_loads(
        &(cvd_load_options){.name = "other", .input_shapes = shapes, .input_shape_count = 1});
    ck_assert_str_eq(model->name, "other");
    assert_shape(model->graph, &model->graph->outputs[1], "flat", "[N, 42]");
    cvd_model_destroy(model);
}
END_TEST

static const struct {
    const char *shapes[2], *message;
} bad_shapes[] = {
    {{"2x4x4"}, "the model has 2 inputs, so name one: a=2x4x4"},
    {{"bb=5"}, "no input is named \"bb\"; did you mean \"b\"?"},
    {{"a=2x4x"}, "--input-shape a=2x4x: write it like a=3x224x224"},
    {{"a=2x-4x4"}, "write it like"},
    {{"a=1x1x1x1x1x1x1x1x1"}, "write it like"},
    {{"a=1x2x4x4"}, "without the batch axis"},
    {{"b=99999999999999999999"}, "it must be from 1 to 1048576"},
    {{"a=3x4x4"}, "input a: \"mean\" has 2 values for 3 channels"},
    {{"b=1", "b=0"}, "--input-shape b=0"},
};

START_TEST(bad_input_shapes_are_refused)
{
    write_json("m.json", two_inputs);
    assert_refused(&(cvd_load_options){.input_shapes = bad_shapes[_i].shapes,
                                       .input_shape_count = bad_shapes[_i].shapes[1] ? 2 : 1},
                   bad_shapes[_i].message);
}
END_TEST

START_TEST(an_unbatched_model_spells_out_every_axis)
{
    write_json("m.json", "{'batched': false, 'inputs': [{'name': 'x', 'shape': [1, 2, 4, 4]}],"
                         "'layers': [{'name': 'flat', 'op': 'flatten'}]}");
    const char *const shapes[] = {"3x2x5x5"};
    cvd_model *model =
        assert_loads(&(cvd_load_options){.input_shapes = shapes, .input_shape_count = 1});
    ck_assert(!model->graph->batched);
    assert_shape(model->graph, &model->graph->outputs[0], "flat", "[3, 50]");
    cvd_model_destroy(model);
}
END_TEST

START_TEST(a_long_list_loads)
{
    enum { BLOCKS = 10000 };
    cvd_text layers = {0};
    cvd_text_printf(&layers, "{'name': 'r0', 'op': 'relu'}");
    for (int i = 0; i < BLOCKS; i++)
        cvd_text_printf(&layers,
                        ",{'op': 'add', 'from': ['r%d', 'x']}, {'name': 'r%d', 'op': 'relu'}", i,
                        i + 1);
    write_layers(layers.data);
    cvd_model *model = assert_loads(NULL);
    ck_assert_int_eq(model->graph->layer_count, BLOCKS + 1);
    ck_assert_str_eq(model->graph->layers[BLOCKS].name, "add#20000");
    cvd_model_destroy(model);
    cvd_text_free(&layers);
}
END_TEST

START_TEST(the_built_in_model_finds_its_files_from_any_folder)
{
    cvd_error err;
    cvd_model *model;
    assert_ok(cvd_model_load(&model, CVD_SOURCE_DIR "/config/digits/digits.json", NULL, &err),
              &err);
    assert_shape(model->graph, &model->graph->inputs[0], "image", "[N, 1, 8, 8]");
    assert_shape(model->graph, &model->graph->outputs[0], "probabilities", "[N, 10]");
    ck_assert_int_eq(model->graph->layer_count, 6);
    ck_assert_str_eq(model->labels.names[6], "six");
    cvd_model_destroy(model);
}
END_TEST

/* The parameter counts of torchvision's networks. */
static const struct {
    const char *path;
    int64_t parameters;
} resnets[] = {{CVD_SOURCE_DIR "/config/resnet18.json", 11689512},
               {CVD_SOURCE_DIR "/config/resnet50.json", 25557032}};

START_TEST(the_resnets_have_the_right_size)
{
    cvd_error err;
    cvd_text text = {0};
    cvd_layer_list list = {0};
    assert_ok(cvd_text_file_read(&text, resnets[_i].path, "a layer list", &err), &err);
    assert_ok(cvd_layer_list_parse(&list, text.data, &(cvd_load_options){0}, &err), &err);
    int64_t parameters = 0;
    for (int i = 0; i < list.entry_count; i++) {
        const cvd_shape *weights = &list.entries[i].shapes.weights;
        const bool has_bias = list.entries[i].settings.operation.op != CVD_OP_CONV;
        if (weights->rank > 0)
            parameters += cvd_shape_elements(weights) + (has_bias ? weights->dims[0] : 0);
    }
    ck_assert_int_eq(parameters, resnets[_i].parameters);
    cvd_layer_list_free(&list);
    cvd_text_free(&text);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("layer list");
    TCase *tests = files_tcase(suite);
    tcase_add_loop_test(tests, windows_have_short_forms_and_defaults, 0, CVD_COUNT(windows));
    tcase_add_test(tests, ports_keep_their_order_and_pixel_rules);
    tcase_add_test(tests, options_beat_the_file);
    tcase_add_loop_test(tests, bad_input_shapes_are_refused, 0, CVD_COUNT(bad_shapes));
    tcase_add_test(tests, an_unbatched_model_spells_out_every_axis);
    tcase_add_test(tests, a_long_list_loads);
    tcase_add_test(tests, the_built_in_model_finds_its_files_from_any_folder);
    tcase_add_loop_test(tests, the_resnets_have_the_right_size, 0, CVD_COUNT(resnets));
    return run_suite(suite);
}
