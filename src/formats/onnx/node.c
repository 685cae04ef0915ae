#include "formats/onnx/node.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FLOAT_ATTRIBUTE = 1, INT_ATTRIBUTE = 2 };

static const cvd_onnx_operator *const tables[] = {
    cvd_onnx_windows,     cvd_onnx_arithmetic,   cvd_onnx_shaping,
    cvd_onnx_indexing,    cvd_onnx_reductions,   cvd_onnx_selection,
    cvd_onnx_resizing,    cvd_onnx_gathering,    cvd_onnx_sampling,
    cvd_onnx_quantising,  cvd_onnx_control_flow, cvd_onnx_sequences,
    cvd_onnx_recurrent,   cvd_onnx_attention,    cvd_onnx_einsum,
    cvd_onnx_elementwise, cvd_onnx_norms,        cvd_onnx_placing,
    cvd_onnx_fused,       cvd_onnx_qoperators,   cvd_onnx_dynamic_quantising,
};

static const cvd_onnx_operator *find_row(const char *name)
{
    for (size_t t = 0; t < CVD_COUNT(tables); t++)
        for (const cvd_onnx_operator *row = tables[t]; row->name; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    return NULL;
}

const cvd_onnx_operator *cvd_onnx_find_operator(const Onnx__Node *message)
{
    const char *type = cvd_onnx_text(message->op_type);
    if (cvd_onnx_is_default_domain(message->domain))
        return find_row(type);
    char name[128];
    snprintf(name, sizeof name, "%s.%s", message->domain, type);
    return find_row(name);
}

cvd_array *cvd_onnx_lower_as(const cvd_onnx_node *node, const char *name, cvd_array **inputs,
                             int input_count)
{
    cvd_onnx_node inner = *node;
    cvd_array *output = NULL;
    inner.known = find_row(name);
    assert(inner.known);
    inner.variant = inner.known->variant;
    inner.inputs = inputs;
    inner.input_count = input_count;
    inner.outputs = &output;
    inner.output_count = 1;
    return node->b->failed ? NULL : inner.known->lower(&inner);
}

const char *cvd_onnx_find_word(const char *list, const char *word)
{
    for (; *list; list += *list == ' ') {
        const size_t length = strcspn(list, " =");
        if (strncmp(list, word, length) == 0 && word[length] == '\0')
            return list + length;
        list += strcspn(list, " ");
    }
    return NULL;
}

bool cvd_onnx_has_output(const cvd_onnx_node *node, int output)
{
    return output < node->output_count && node->message->output[output][0];
}

const Onnx__Attribute *cvd_onnx_attribute(const cvd_onnx_node *node, const char *name)
{
    for (size_t i = 0; i < node->message->n_attribute; i++)
        if (strcmp(cvd_onnx_text(node->message->attribute[i]->name), name) == 0)
            return node->message->attribute[i];
    return NULL;
}

int64_t cvd_onnx_clamp(double value)
{
    return (int64_t)fmin(fmax(value, -0x1p40), 0x1p40);
}

int64_t cvd_onnx_int(const cvd_onnx_node *node, const char *name, int64_t otherwise)
{
    const Onnx__Attribute *attribute = cvd_onnx_attribute(node, name);
    return attribute ? cvd_onnx_clamp((double)attribute->i) : otherwise;
}

float cvd_onnx_float(const cvd_onnx_node *node, const char *name, float otherwise)
{
    const Onnx__Attribute *attribute = cvd_onnx_attribute(node, name);
    return !attribute                              ? otherwise
           : attribute->has_i && !attribute->has_f ? (float)attribute->i
                                                   : attribute->f;
}

int cvd_onnx_choice(const cvd_onnx_node *node, const char *name)
{
    const Onnx__Attribute *attribute = cvd_onnx_attribute(node, name);
    if (!attribute || !attribute->s || !attribute->s[0])
        return 0;
    const char *at = cvd_onnx_find_word(node->known->attributes, name);
    for (int i = 0; at && (*at == '=' || *at == '|'); i++) {
        const size_t length = strcspn(++at, " |");
        if (strncmp(at, attribute->s, length) == 0 && attribute->s[length] == '\0')
            return i;
        at += length;
    }
    return CVD_NO_CHOICE;
}

int cvd_onnx_axis(const cvd_onnx_node *node, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    (void)cvd_build_fail(node->b, "axis %" PRId64 " is not one of %d", axis, rank);
    return 0;
}

/* A proto3 writer leaves a zero out, so only the type says that there is a number. */
static const cvd_array *attribute_numbers(cvd_builder *b, const Onnx__Attribute *attribute)
{
    if (attribute->n_floats > 0)
        return cvd_build_constant(b, &(cvd_shape){1, {(int64_t)attribute->n_floats}}, CVD_HOST_F32,
                                  attribute->floats);
    const bool untyped = attribute->type == 0 && attribute->n_ints == 0;
    if (attribute->type == FLOAT_ATTRIBUTE || (untyped && attribute->has_f))
        return cvd_build_scalar(b, attribute->f);
    if (attribute->type == INT_ATTRIBUTE || (untyped && attribute->has_i))
        return cvd_build_constant(b, &(cvd_shape){0}, CVD_HOST_I64, &attribute->i);
    return cvd_build_constant(b, &(cvd_shape){1, {(int64_t)attribute->n_ints}}, CVD_HOST_I64,
                              attribute->ints);
}

cvd_onnx_list cvd_onnx_get_list(const cvd_onnx_node *node, int input, const char *attribute)
{
    const cvd_array *numbers = cvd_onnx_input(node, input);
    const Onnx__Attribute *given = attribute ? cvd_onnx_attribute(node, attribute) : NULL;
    if (numbers && !cvd_array_is_constant(numbers))
        numbers =
            cvd_build_fail(node->b, "its input \"%.100s\" must be a constant or follow from shapes",
                           node->message->input[input]);
    else if (numbers && cvd_array_is_batched(numbers))
        numbers = cvd_build_fail_batch(node->b);
    else if (!numbers && given)
        numbers = attribute_numbers(node->b, given);
    return (cvd_onnx_list){numbers ? cvd_array_count(numbers) : 0, numbers};
}

double cvd_onnx_number(const cvd_onnx_node *node, cvd_onnx_list list, int64_t index,
                       double otherwise)
{
    if (index >= list.count)
        return otherwise;
    const cvd_number number = cvd_array_at(list.numbers, index);
    if (number.times_batch)
        (void)cvd_build_fail_batch(node->b);
    return number.value;
}

int64_t cvd_onnx_integer(const cvd_onnx_node *node, cvd_onnx_list list, int64_t index,
                         int64_t otherwise)
{
    return cvd_onnx_clamp(cvd_onnx_number(node, list, index, (double)otherwise));
}

int cvd_onnx_axes(const cvd_onnx_node *node, cvd_onnx_list list, int rank, int axes[CVD_MAX_RANK])
{
    const int64_t count = list.numbers ? list.count : rank;
    unsigned seen = 0;
    for (int i = 0; i < count; i++) {
        const int axis = cvd_onnx_axis(node, cvd_onnx_integer(node, list, i, i), rank);
        if (cvd_axis_in(seen, axis))
            (void)cvd_build_fail(node->b, "it names axis %d twice", axis);
        if (node->b->failed)
            return 0;
        seen |= 1U << axis;
        axes[i] = axis;
    }
    return (int)count;
}

unsigned cvd_onnx_axis_set(const cvd_onnx_node *node, cvd_onnx_list list, int rank)
{
    int axes[CVD_MAX_RANK];
    unsigned set = 0;
    for (int i = cvd_onnx_axes(node, list, rank, axes); i > 0; i--)
        set |= 1U << axes[i - 1];
    return set;
}
