/* A step as text: its cache key, which is stored and so never changes form, and its summary. */
#include "backend/step.h"

#include <inttypes.h>

static const char *activation_suffix(cvd_activation activation)
{
    return activation == CVD_ACTIVATION_RELU ? " relu" : "";
}

static void key_node(const cvd_node *node, cvd_text *out)
{
    for (int i = 0; i < cvd_node_output_count(node); i++)
        cvd_text_printf(out, "%sv%d", i ? "," : "; ", node->outputs[i]);
    cvd_text_printf(out, "=%s(", cvd_op_name(node->operation.op));
    for (int i = 0; i < node->input_count; i++)
        cvd_text_printf(out, "%sv%d", i ? "," : "", node->inputs[i]);
    cvd_text_printf(out, ")");
    cvd_operation_key(&node->operation, out);
    cvd_text_printf(out, "%s%s", node->tied ? " tied" : "",
                    activation_suffix(node->operation.activation));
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
    if (cvd_view_skew_bytes(view))
        cvd_text_printf(out, " skew=%" PRId64, cvd_view_skew_bytes(view));
}

void cvd_step_key(const cvd_step *step, cvd_text *out)
{
    cvd_text_printf(out, "%s", cvd_precision_name(step->precision));
    for (int i = 0; i < step->node_count; i++)
        key_node(&step->nodes[i], out);
    for (int v = 0; v < step->value_count; v++)
        key_value(&step->values[v], v, out);
}

static void summarise_view(const char *prefix, const cvd_view *view, cvd_text *out)
{
    cvd_text_printf(out, "%s%" PRId64 "x%" PRId64 "x%" PRId64, prefix, view->dims[CVD_C],
                    view->dims[CVD_H], view->dims[CVD_W]);
    if (cvd_dtype_is_quantised(view->type) || view->type == CVD_I64)
        cvd_text_printf(out, ":%s", cvd_dtype_name(view->type));
}

void cvd_step_summary(const cvd_step *step, cvd_text *out)
{
    for (int i = 0; i < step->node_count; i++) {
        const cvd_node *node = &step->nodes[i];
        const cvd_operation *operation = &node->operation;
        cvd_text_printf(out, "%s%s", i ? " + " : "", cvd_op_name(operation->op));
        cvd_operation_summary(operation, out);
        summarise_view(" ", cvd_node_input(step, node, 0), out);
        summarise_view(">", cvd_node_output(step, node), out);
        const bool residual = cvd_op_convolves(operation->op) && node->input_count > 1;
        cvd_text_printf(out, "%s%s", residual ? " add" : "",
                        activation_suffix(operation->activation));
    }
}
