/* If and Loop, which are folded away. A lost input does not stop them from walking their subgraphs,
 * so that the faults in those are listed too. */
#include "formats/onnx/walk.h"
#include "graph/build/counted.h"

enum { MOST_TRIPS = 1 << 12 };

/* A condition or a count has one element, which a batch of several would not. */
static bool is_one_number(const cvd_onnx_node *node, const cvd_array *x, const char *what)
{
    if (cvd_onnx_is_sequence(x) || cvd_array_count(x) != 1 || cvd_array_is_counted(x))
        (void)cvd_build_fail(node->b, "its %s must have one element", what);
    else if (cvd_array_is_batched(x))
        (void)cvd_build_fail_batch(node->b);
    return !node->b->failed;
}

/* One output of an If whose condition is computed, and whose branches have therefore both run. */
static cvd_array *merge_branches(cvd_builder *b, cvd_array *condition, cvd_array *then,
                                 cvd_array *otherwise)
{
    if (cvd_onnx_is_sequence(then) || cvd_onnx_is_sequence(otherwise))
        return cvd_build_fail(b, "its condition is computed, so it cannot give a sequence");
    if ((cvd_array_is_counted(then) || cvd_array_is_counted(otherwise)) &&
        then->shape.rank == otherwise->shape.rank && then->type == otherwise->type)
        return cvd_build_either(b, condition, then, otherwise);
    if (!cvd_shape_equal(&then->shape, &otherwise->shape) || then->type != otherwise->type)
        return cvd_build_fail(b,
                              "its condition is computed, so its branches must agree, but they "
                              "give %s %s and %s %s",
                              cvd_type_of(then->type)->name, cvd_shape_format(&then->shape).text,
                              cvd_type_of(otherwise->type)->name,
                              cvd_shape_format(&otherwise->shape).text);
    if (!cvd_same_batch(then, otherwise))
        return cvd_build_fail_batch(b);
    return cvd_onnx_select(b, condition, then, otherwise);
}

static bool walk_branch(const cvd_onnx_node *node, bool then, cvd_array **outputs)
{
    return cvd_onnx_walk_subgraph(node, then ? "then_branch" : "else_branch", NULL, 0, outputs,
                                  node->output_count);
}

/* A request must not fail for a check in the branch that it does not take. */
static bool walk_guarded(const cvd_onnx_node *node, cvd_array *condition, bool then,
                         cvd_array **outputs)
{
    cvd_builder *b = node->b;
    cvd_array *outer = b->unused_if;
    cvd_array *other = cvd_build_binary(b, CVD_FN_EQUAL, condition, cvd_build_scalar(b, !then));
    b->unused_if = outer ? cvd_build_binary(b, CVD_FN_MAX, outer, other) : other;
    const bool made = walk_branch(node, then, outputs);
    b->unused_if = outer;
    return made;
}

static cvd_array *lower_if(const cvd_onnx_node *node)
{
    cvd_array *condition = node->inputs[0];
    if (condition && !is_one_number(node, condition, "condition"))
        return NULL;
    if (condition && cvd_array_is_constant(condition)) {
        walk_branch(node, cvd_array_at(condition, 0).value != 0, node->outputs);
        return node->outputs[0];
    }
    cvd_array **then = cvd_builder_alloc(node->b, node->output_count, sizeof(cvd_array *));
    cvd_array **otherwise = cvd_builder_alloc(node->b, node->output_count, sizeof(cvd_array *));
    if (!then || !otherwise)
        return NULL;
    condition = cvd_build_reshape(node->b, cvd_build_cast(node->b, condition, CVD_TYPE_BOOL),
                                  &(cvd_shape){0}, CVD_NO_BATCH);
    bool made = walk_guarded(node, condition, true, then);
    made &= walk_guarded(node, condition, false, otherwise);
    for (int i = 0; made && condition && i < node->output_count; i++)
        node->outputs[i] = merge_branches(node->b, condition, then[i], otherwise[i]);
    return node->outputs[0];
}

/* `otherwise` stands in for one that is absent or lost. */
static int64_t known_number(const cvd_onnx_node *node, const cvd_array *x, const char *what,
                            int64_t otherwise)
{
    if (!x || !is_one_number(node, x, what))
        return otherwise;
    if (cvd_array_is_constant(x))
        return cvd_onnx_integer(node, (cvd_onnx_list){1, x}, 0, 0);
    (void)cvd_build_fail(node->b, "its %s must be a constant or follow from shapes", what);
    return otherwise;
}

static cvd_array *typed_scalar(cvd_builder *b, int64_t value, cvd_type type)
{
    return cvd_build_retype(b, cvd_build_scalar(b, (double)value), type);
}

/* The body reads the trip's number, the condition and the carried values. It gives the condition,
 * the carried values, and values that are stacked over the trips. */
static cvd_array *lower_loop(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const int carried = node->input_count - 2, stacked = node->output_count - carried;
    if (carried < 0 || stacked < 0)
        return cvd_build_fail(b, "it needs a count, a condition, and an output for each value");
    const int64_t most = known_number(node, node->inputs[0], "trip count", INT64_MAX);
    const bool has_condition = cvd_onnx_has_input(node, 1);
    bool goes_on = known_number(node, node->inputs[1], "condition", 1), made = true;
    for (int i = 0; i < node->input_count; i++) {
        if (cvd_onnx_has_input(node, i))
            made &= node->inputs[i] != NULL;
        else if (i >= 2)
            return cvd_build_fail(b, "its input %d is missing", i);
    }
    cvd_array **inputs = cvd_builder_alloc(b, 2 + carried, sizeof(cvd_array *));
    cvd_array **outputs = cvd_builder_alloc(b, 1 + node->output_count, sizeof(cvd_array *));
    for (int i = 0; outputs && i < carried; i++)
        outputs[1 + i] = node->inputs[2 + i];
    const int64_t room = cvd_min(cvd_max(most, 0), MOST_TRIPS);
    cvd_array **parts = cvd_onnx_reserve(b, room * stacked);
    int trips = 0;
    for (; inputs && outputs && parts && goes_on && trips < most; trips++) {
        if (trips == MOST_TRIPS)
            return cvd_build_fail(b, "it makes more than %d trips", MOST_TRIPS);
        inputs[0] = typed_scalar(b, trips, CVD_TYPE_INT64);
        inputs[1] = typed_scalar(b, true, CVD_TYPE_BOOL);
        for (int i = 0; i < carried; i++)
            inputs[2 + i] = outputs[1 + i];
        if (!cvd_onnx_walk_subgraph(node, "body", inputs, 2 + carried, outputs,
                                    1 + node->output_count) ||
            !made)
            return NULL;
        for (int i = 0; i < stacked; i++)
            parts[i * room + trips] = outputs[1 + carried + i];
        goes_on = !has_condition || known_number(node, outputs[0], "condition", 0);
    }
    for (int i = 0; made && outputs && parts && i < node->output_count; i++)
        node->outputs[i] = i < carried ? outputs[1 + i]
                                       : cvd_onnx_stack(b, parts + (i - carried) * room, trips, 0);
    return node->outputs[0];
}

#define SUBGRAPHS (CVD_HAS_SUBGRAPHS | CVD_EXTRA_OUTPUTS | CVD_PASSES_SEQUENCES)

const cvd_onnx_operator cvd_onnx_control_flow[] = {
    {"If", lower_if, 1, "then_branch else_branch", 0, 0, SUBGRAPHS},
    {"Loop", lower_loop, 0, "body", 0, 0, SUBGRAPHS},
    {0},
};
