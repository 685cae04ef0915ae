/* Plans are tested on plans made by hand, of one step per layer. */
#include "planner/buckets.h"

#include "base/arith.h"
#include "base/random.h"
#include "runner.h"

#include <stdio.h>

enum { NONE = -1, MOST_LAYERS = 40, BATCH = 3 };

static const cvd_algorithm in_place = {.name = "in_place", .in_place = true};
static const cvd_algorithm apart = {.name = "apart"};

typedef struct {
    cvd_graph *graph;
    cvd_choice choices[MOST_LAYERS];
    cvd_plan plan;
    cvd_plan_set set;
} network;

static cvd_error err;

/* The input is tensor 0, and layer i makes tensor i + 1. */
static void begin(network *net, int channels)
{
    *net = (network){0};
    int input;
    assert_ok(cvd_graph_create(&net->graph, true, &err), &err);
    assert_ok(cvd_graph_add_input(net->graph, "x", &(cvd_shape){4, {CVD_BATCH, channels, 4, 4}},
                                  &input, &err),
              &err);
}

static int add_conv(network *net, int input, int residual, int filters,
                    const cvd_algorithm *algorithm)
{
    const cvd_operation conv = {
        .op = CVD_OP_CONV,
        .conv = {.window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}},
                 .filters = filters,
                 .groups = 1}};
    char name[16];
    snprintf(name, sizeof name, "conv%d", net->graph->layer_count);
    net->choices[net->graph->layer_count].candidate.algorithm = algorithm;
    int output;
    assert_ok(cvd_graph_add_layer(net->graph, name, &conv, (int[]){input, residual},
                                  residual == NONE ? 1 : 2, NULL, &output, &err),
              &err);
    return output;
}

static void add_output(network *net, int tensor)
{
    char name[16];
    snprintf(name, sizeof name, "y%d", net->graph->output_count);
    assert_ok(cvd_graph_add_output(net->graph, name, tensor, &err), &err);
}

static const cvd_memory_plan *make_memory_plan(network *net)
{
    for (int i = 0; i < net->graph->layer_count; i++) {
        cvd_choice *choice = &net->choices[i];
        *choice = (cvd_choice){.graph = net->graph,
                               .batch = BATCH,
                               .precision = CVD_FP32,
                               .layer_count = 1,
                               .layers = {i},
                               .candidate = choice->candidate};
        cvd_step_from_layers(net->graph, &i, 1, BATCH, CVD_FP32, choice->tensors);
    }
    net->plan = (cvd_plan){
        .batch = BATCH, .choices = net->choices, .choice_count = net->graph->layer_count};
    assert_ok(cvd_plan_set_make(&net->set, net->graph, CVD_FP32, &net->plan, 1, &err), &err);
    return &net->set.plans[0];
}

static void end(network *net)
{
    cvd_plan_set_free(&net->set);
    cvd_graph_destroy(net->graph);
}

static const struct {
    bool batched;
    int max_batch, count, sizes[CVD_MAX_BUCKETS];
} bucket_cases[] = {
    {true, 1, 1, {1}},
    {true, 8, 4, {1, 2, 4, 8}},
    {true, 5, 4, {1, 2, 4, 5}},
    {false, 8, 1, {1}},
    {true, CVD_MAX_BATCH, 13, {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096}},
};

START_TEST(buckets_double_up_to_max_batch)
{
    int sizes[CVD_MAX_BUCKETS] = {0};
    const cvd_graph graph = {.batched = bucket_cases[_i].batched};
    ck_assert_int_eq(cvd_bucket_sizes(&graph, bucket_cases[_i].max_batch, sizes),
                     bucket_cases[_i].count);
    ck_assert_mem_eq(sizes, bucket_cases[_i].sizes, sizeof sizes);
}
END_TEST

/* Tensors 0 > 1 > 2, then 3 = conv(input) + residual, then 4 = conv(3) + later. */
static const struct {
    const char *why;
    int input, residual, later, extra_output;
    const cvd_algorithm *algorithm;
    bool shares;
} residual_cases[] = {
    {"the residual dies here", 2, 1, NONE, NONE, &in_place, true},
    {"the algorithm cannot", 2, 1, NONE, NONE, &apart, false},
    {"a later step reads the residual", 2, 1, 1, NONE, &in_place, false},
    {"the residual is the input too", 2, 2, NONE, NONE, &in_place, false},
    {"the residual is the graph's input", 2, 0, NONE, NONE, &in_place, false},
    {"the residual is a graph output", 2, 1, NONE, 1, &in_place, false},
};

START_TEST(output_takes_a_spent_residual)
{
    network net;
    begin(&net, 8);
    add_conv(&net, add_conv(&net, 0, NONE, 8, &apart), NONE, 8, &apart);
    const int residual = residual_cases[_i].residual;
    const int sum =
        add_conv(&net, residual_cases[_i].input, residual, 8, residual_cases[_i].algorithm);
    add_output(&net, add_conv(&net, sum, residual_cases[_i].later, 8, &apart));
    if (residual_cases[_i].extra_output != NONE)
        add_output(&net, residual_cases[_i].extra_output);
    const cvd_memory_plan *memory_plan = make_memory_plan(&net);
    ck_assert_msg((memory_plan->offsets[sum] == memory_plan->offsets[residual]) ==
                      residual_cases[_i].shares,
                  "%s", residual_cases[_i].why);
    end(&net);
}
END_TEST

START_TEST(depth_follows_first_inputs)
{
    network net;
    begin(&net, 8);
    const int branch = add_conv(&net, add_conv(&net, 0, NONE, 8, &apart), NONE, 8, &apart);
    const int shortcut = add_conv(&net, 0, branch, 8, &apart);
    add_output(&net, add_conv(&net, shortcut, NONE, 8, &apart));
    const int expected[] = {0, 1, 0, 1};
    ck_assert_mem_eq(make_memory_plan(&net)->depths, expected, sizeof expected);
    end(&net);
}
END_TEST

static size_t tensor_bytes(const network *net, int tensor)
{
    const cvd_view view = cvd_tensor_view(net->graph, tensor, BATCH, CVD_FP32);
    return cvd_view_bytes(&view);
}

START_TEST(residual_blocks_need_three_places)
{
    network net;
    begin(&net, 8);
    int trunk = add_conv(&net, 0, NONE, 8, &apart);
    for (int block = 0; block < 10; block++)
        trunk = add_conv(&net, add_conv(&net, trunk, NONE, 8, &apart), trunk, 8, &in_place);
    add_output(&net, trunk);
    net.choices[3].candidate.config.workspace_bytes = 1000;
    make_memory_plan(&net);
    ck_assert_uint_eq(net.set.arena_bytes, 3 * tensor_bytes(&net, 0));
    ck_assert_uint_eq(net.set.workspace_bytes, 1000);
    end(&net);
}
END_TEST

static void build_at_random(network *net, uint64_t seed)
{
    static const int widths[] = {3, 8, 40};
    begin(net, widths[cvd_random_below(&seed, 2)]);
    for (int made = 1; made <= MOST_LAYERS; made++) {
        const int input = made - 1 - (int)cvd_random_below(&seed, cvd_min(made, 3));
        const int other = made - 1 - (int)cvd_random_below(&seed, cvd_min(made, 6));
        const cvd_algorithm *algorithm = cvd_random_below(&seed, 4) ? &in_place : &apart;
        if (cvd_random_below(&seed, 2))
            add_conv(net, input, other, (int)net->graph->tensors[other].shape.dims[1], algorithm);
        else
            add_conv(net, input, NONE, widths[cvd_random_below(&seed, 3)], algorithm);
    }
    for (int t = 1; t <= MOST_LAYERS; t++)
        if (net->graph->tensors[t].readers == 0 || cvd_random_below(&seed, 20) == 0)
            add_output(net, t);
}

static bool overlap(const network *net, int a, int b)
{
    const size_t *offsets = net->set.plans[0].offsets;
    return offsets[a] < offsets[b] + tensor_bytes(net, b) &&
           offsets[b] < offsets[a] + tensor_bytes(net, a);
}

/* Plays the plan through, and notes which tensors each write destroys. */
START_TEST(nothing_is_overwritten_before_its_last_use)
{
    network net;
    build_at_random(&net, (uint64_t)_i);
    const cvd_memory_plan *memory_plan = make_memory_plan(&net);
    bool destroyed[MOST_LAYERS + 1] = {0};
    int destroyed_count = 0;
    for (int made = 1; made <= MOST_LAYERS; made++) {
        const cvd_layer *layer = &net.graph->layers[made - 1];
        ck_assert_uint_le(memory_plan->offsets[made] + tensor_bytes(&net, made),
                          net.set.arena_bytes);
        for (int i = 0; i < layer->input_count; i++) {
            const int read = layer->inputs[i];
            const bool may_share = i == 1 && net.choices[made - 1].candidate.algorithm->in_place &&
                                   memory_plan->offsets[read] == memory_plan->offsets[made];
            ck_assert_msg(!destroyed[read] && (may_share || !overlap(&net, read, made)),
                          "seed %d: tensor %d is not intact for %s", _i, read, layer->name);
        }
        for (int earlier = 0; earlier < made; earlier++) {
            destroyed_count += !destroyed[earlier] && overlap(&net, earlier, made);
            destroyed[earlier] |= overlap(&net, earlier, made);
        }
    }
    ck_assert_msg(!destroyed[0], "seed %d: the input was overwritten", _i);
    for (int i = 0; i < net.graph->output_count; i++)
        ck_assert_msg(!destroyed[net.graph->outputs[i].tensor], "seed %d: output %d was lost", _i,
                      i);
    ck_assert_int_gt(destroyed_count, MOST_LAYERS / 4); /* so memory really is reused */
    end(&net);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("plan");
    TCase *tests = tcase_create("plans");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, buckets_double_up_to_max_batch, 0, CVD_COUNT(bucket_cases));
    tcase_add_loop_test(tests, output_takes_a_spent_residual, 0, CVD_COUNT(residual_cases));
    tcase_add_test(tests, depth_follows_first_inputs);
    tcase_add_test(tests, residual_blocks_need_three_places);
    tcase_add_loop_test(tests, nothing_is_overwritten_before_its_last_use, 0, 50);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
