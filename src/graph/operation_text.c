/* An operation's attributes as text. Cache keys are stored, so their form never changes. A number
 * that is 0 is left out of them, which lets an operator gain an attribute and keep its old keys. */
#include "graph/operator.h"

void cvd_window_key(const cvd_window *w, cvd_text *out)
{
    cvd_text_printf(out, " window=%dx%d stride=%dx%d dilation=%dx%d pad=%d,%d,%d,%d", w->size[0],
                    w->size[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1],
                    w->pad_before[0], w->pad_before[1], w->pad_after[0], w->pad_after[1]);
}

/* Each stride is written as pixels:channels. */
static void key_access(const char *name, const cvd_access *access, int rank, cvd_text *out)
{
    cvd_text_printf(out, " %s=%s%d:%d", name, access->in_weights ? "weights@" : "",
                    access->start.pixels, access->start.channels);
    for (int axis = 0; axis < rank; axis++)
        cvd_text_printf(out, ",%d:%d", access->steps[axis].pixels, access->steps[axis].channels);
}

void cvd_nest_key(const cvd_loop_nest *nest, cvd_text *out)
{
    if (nest->weight_count)
        cvd_text_printf(out, " weights=%d", nest->weight_count);
    cvd_text_printf(out, " loops=%s", nest->per_image ? "N" : "1");
    for (int axis = 0; axis < nest->rank; axis++)
        cvd_text_printf(out, cvd_axis_in(nest->marked, axis) ? "x[%d]" : "x%d", nest->sizes[axis]);
    for (int i = 0; i < nest->operand_count; i++)
        key_access(cvd_operand_name(i), &nest->operands[i], nest->rank, out);
    key_access("out", &nest->output, nest->rank, out);
}

static void name_arithmetic(const cvd_attribute *attribute, const void *value, cvd_text *out)
{
    if (attribute->type == CVD_ATTRIBUTE_FUNCTION)
        cvd_text_printf(out, " %s", cvd_function_name(((const cvd_function *)value)->kind));
    else if (attribute->type == CVD_ATTRIBUTE_CHOICE)
        cvd_text_printf(out, " %s", attribute->words[*(const int *)value]);
    else if (attribute->type == CVD_ATTRIBUTE_FOLD)
        cvd_text_printf(out, " %s", cvd_fold_name(*(const cvd_fold *)value));
}

static void key_functions(const cvd_function *functions, cvd_text *out)
{
    for (const cvd_function *f = functions; f < functions + CVD_CELL_FUNCTIONS; f++)
        cvd_text_printf(out, " %s(%.9g,%.9g)", cvd_function_name(f->kind), f->alpha, f->beta);
}

static void key_attribute(const cvd_attribute *attribute, const void *value, cvd_text *out)
{
    const cvd_attribute_type type = attribute->type;
    const cvd_function *function = value;
    name_arithmetic(attribute, value, out);
    if (type == CVD_ATTRIBUTE_FUNCTION && (function->alpha != 0 || function->beta != 0))
        cvd_text_printf(out, " alpha=%.9g beta=%.9g", function->alpha, function->beta);
    else if (type == CVD_ATTRIBUTE_INT && *(const int *)value)
        cvd_text_printf(out, " %s=%d", attribute->name, *(const int *)value);
    else if (type == CVD_ATTRIBUTE_FLOAT && *(const float *)value != 0)
        cvd_text_printf(out, " %s=%.9g", attribute->name, *(const float *)value);
    else if (type == CVD_ATTRIBUTE_FLAG && *(const bool *)value)
        cvd_text_printf(out, " %s", attribute->name);
    else if (type == CVD_ATTRIBUTE_FUNCTIONS)
        key_functions(value, out);
    else if (type == CVD_ATTRIBUTE_WINDOW)
        cvd_window_key(value, out);
    else if (type == CVD_ATTRIBUTE_NEST)
        cvd_nest_key(value, out);
}

void cvd_operation_key(const cvd_operation *operation, cvd_text *out)
{
    const cvd_operator *definition = cvd_operator_of(operation->op);
    if (definition->key)
        definition->key(operation, out);
    for (const cvd_attribute *a = definition->attributes; !definition->key && a->name; a++)
        key_attribute(a, cvd_attribute_in(operation, a), out);
}

/* Writes nothing for two ones, "/2" for equal axes, and otherwise "/2x1". */
static void summarise_pair(const char *prefix, const int pair[2], cvd_text *out)
{
    if (pair[0] != pair[1])
        cvd_text_printf(out, "%s%dx%d", prefix, pair[0], pair[1]);
    else if (pair[0] > 1)
        cvd_text_printf(out, "%s%d", prefix, pair[0]);
}

static void summarise_triple(const char *prefix, int first, const int pair[2], cvd_text *out)
{
    if (first == pair[0] && first == pair[1])
        summarise_pair(prefix, pair, out);
    else
        cvd_text_printf(out, "%s%dx%dx%d", prefix, first, pair[0], pair[1]);
}

void cvd_operation_summary(const cvd_operation *operation, cvd_text *out)
{
    for (const cvd_attribute *a = cvd_operator_of(operation->op)->attributes; a->name; a++)
        name_arithmetic(a, cvd_attribute_in(operation, a), out);
    const cvd_window *window = cvd_operation_window(operation);
    const cvd_depth *depth = cvd_operation_depth(operation);
    if (depth) {
        cvd_text_printf(out, " %dx%dx%d", depth->size, window->size[0], window->size[1]);
        summarise_triple("/", depth->stride, window->stride, out);
        summarise_triple(" d", depth->dilation, window->dilation, out);
    } else if (window) {
        cvd_text_printf(out, " %dx%d", window->size[0], window->size[1]);
        summarise_pair("/", window->stride, out);
        summarise_pair(" d", window->dilation, out);
    }
    if (cvd_op_convolves(operation->op) && operation->conv.groups > 1)
        cvd_text_printf(out, " g%d", operation->conv.groups);
}
