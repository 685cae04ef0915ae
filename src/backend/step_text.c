/* A step as text: its cache key, which is stored and so never changes form, and its summary. */
#include "backend/step.h"

#include <inttypes.h>
#include <string.h>

static bool has_window(const cvd_operation *operation)
{
    static const cvd_window none;
    return memcmp(&operation->window, &none, sizeof none) != 0;
}

static const char *activation_suffix(cvd_activation activation)
{
    static const char *const suffixes[] = {
        [CVD_ACTIVATION_NONE] = "", [CVD_ACTIVATION_RELU] = " relu"};
    return suffixes[activation];
}

/* The function or the fold, for the operations that have one. */
static void name_arithmetic(const cvd_operation *operation, cvd_text *out)
{
    if (operation->op == CVD_OP_MAP)
        cvd_text_printf(out, " %s", cvd_function_name(operation->function.kind));
    else if (operation->op == CVD_OP_REDUCE || operation->op == CVD_OP_RESAMPLE)
        cvd_text_printf(out, " %s", cvd_fold_name(operation->fold));
}

/* Each move is written as pixels:channels. */
static void key_access(const char *name, const cvd_access *access, int rank, cvd_text *out)
{
    cvd_text_printf(out, " %s=%s%d:%d", name, access->in_weights ? "weights@" : "",
                    access->start.pixels, access->start.channels);
    for (int axis = 0; axis < rank; axis++)
        cvd_text_printf(out, ",%d:%d", access->steps[axis].pixels, access->steps[axis].channels);
}

static void key_general(const cvd_operation *operation, cvd_text *out)
{
    const cvd_loop_nest *nest = &operation->nest;
    name_arithmetic(operation, out);
    if (operation->function.alpha != 0 || operation->function.beta != 0)
        cvd_text_printf(out, " alpha=%.9g beta=%.9g", operation->function.alpha,
                        operation->function.beta);
    if (operation->taps)
        cvd_text_printf(out, " taps=%d extent=%d", operation->taps, operation->extent);
    if (operation->run)
        cvd_text_printf(out, " run=%d", operation->run);
    if (operation->weight_count)
        cvd_text_printf(out, " weights=%d", operation->weight_count);
    if (nest->operand_count == 0)
        return;
    cvd_text_printf(out, " loops=%s", nest->per_image ? "N" : "1");
    for (int axis = 0; axis < nest->rank; axis++)
        cvd_text_printf(out, cvd_axis_in(nest->marked, axis) ? "x[%d]" : "x%d", nest->sizes[axis]);
    for (int i = 0; i < nest->operand_count; i++)
        key_access(i ? "y" : "x", &nest->operands[i], nest->rank, out);
    key_access("out", &nest->output, nest->rank, out);
}

/* Fields that are zero are left out, so that adding a field keeps the keys of older steps. */
static void key_node(const cvd_node *node, cvd_text *out)
{
    const cvd_operation *operation = &node->operation;
    const cvd_window *window = &operation->window;
    cvd_text_printf(out, "; v%d=%s(", node->output, cvd_op_name(operation->op));
    for (int i = 0; i < node->input_count; i++)
        cvd_text_printf(out, "%sv%d", i ? "," : "", node->inputs[i]);
    cvd_text_printf(out, ")");
    if (has_window(operation))
        cvd_text_printf(out, " window=%dx%d stride=%dx%d dilation=%dx%d pad=%d,%d,%d,%d",
                        window->size[0], window->size[1], window->stride[0], window->stride[1],
                        window->dilation[0], window->dilation[1], window->pad_before[0],
                        window->pad_before[1], window->pad_after[0], window->pad_after[1]);
    if (cvd_op_is_general(operation->op))
        key_general(operation, out);
    if (operation->filters)
        cvd_text_printf(out, " filters=%d", operation->filters);
    if (operation->groups)
        cvd_text_printf(out, " groups=%d", operation->groups);
    cvd_text_printf(out, "%s%s%s", operation->count_padding ? " count_padding" : "",
                    node->tied ? " tied" : "", activation_suffix(operation->activation));
}

static void key_value(const cvd_value *value, int index, cvd_text *out)
{
    static const char *const roles[] = {
        [CVD_VALUE_INPUT] = "in", [CVD_VALUE_OUTPUT] = "out", [CVD_VALUE_INNER] = "inner"};
    const cvd_view *view = &value->view;
    cvd_text_printf(out, "; v%d %s %s", index, roles[value->role], cvd_dtype_name(view->type));
    for (int axis = 0; axis < CVD_VIEW_RANK; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis ? "x" : " ", view->dims[axis]);
    for (int axis = 0; axis < CVD_VIEW_RANK; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis ? "," : " strides=", view->strides[axis]);
}

void cvd_step_key(const cvd_step *step, cvd_text *out)
{
    cvd_text_printf(out, "%s", cvd_precision_name(step->precision));
    for (int i = 0; i < step->node_count; i++)
        key_node(&step->nodes[i], out);
    for (int v = 0; v < step->value_count; v++)
        key_value(&step->values[v], v, out);
}

/* Nothing for ones, "/2" for equal axes, else "/2x1". */
static void summarise_pair(const char *prefix, const int pair[2], cvd_text *out)
{
    if (pair[0] != pair[1])
        cvd_text_printf(out, "%s%dx%d", prefix, pair[0], pair[1]);
    else if (pair[0] > 1)
        cvd_text_printf(out, "%s%d", prefix, pair[0]);
}

static void summarise_view(const char *prefix, const cvd_view *view, cvd_text *out)
{
    cvd_text_printf(out, "%s%" PRId64 "x%" PRId64 "x%" PRId64, prefix, view->dims[CVD_C],
                    view->dims[CVD_H], view->dims[CVD_W]);
    if (cvd_dtype_is_quantised(view->type))
        cvd_text_printf(out, ":%s", cvd_dtype_name(view->type));
}

void cvd_step_summary(const cvd_step *step, cvd_text *out)
{
    for (int i = 0; i < step->node_count; i++) {
        const cvd_node *node = &step->nodes[i];
        const cvd_operation *operation = &node->operation;
        cvd_text_printf(out, "%s%s", i ? " + " : "", cvd_op_name(operation->op));
        name_arithmetic(operation, out);
        if (has_window(operation)) {
            cvd_text_printf(out, " %dx%d", operation->window.size[0], operation->window.size[1]);
            summarise_pair("/", operation->window.stride, out);
            summarise_pair(" d", operation->window.dilation, out);
        }
        if (operation->groups > 1)
            cvd_text_printf(out, " g%d", operation->groups);
        summarise_view(" ", cvd_node_input(step, node, 0), out);
        summarise_view(">", cvd_node_output(step, node), out);
        const bool residual = operation->op == CVD_OP_CONV && node->input_count > 1;
        cvd_text_printf(out, "%s%s", residual ? " add" : "",
                        activation_suffix(operation->activation));
    }
}
