#include "formats/onnx/batch/fixed_batch.h"

#include "graph/build/batch.h"

/* A configuration's reshape is stated in terms of the file's sizes, so those must stay. */
static bool any_reshaped(const cvd_triton_tensors *tensors)
{
    for (int i = 0; i < tensors->count; i++)
        if (tensors->items[i].reshaped)
            return true;
    return false;
}

int cvd_onnx_file_batch(const cvd_onnx_inputs *inputs, const cvd_load_options *options)
{
    const cvd_triton_config *config = options->config;
    if (inputs->count == 0 || options->keeps_fixed_batch ||
        (config && (any_reshaped(&config->inputs) || any_reshaped(&config->outputs))))
        return 0;
    const int64_t rows = inputs->shapes[0].dims[0];
    for (int i = 0; i < inputs->count; i++)
        if (inputs->lacks_sizes[i] || inputs->shapes[i].rank < 1 ||
            inputs->shapes[i].dims[0] != rows)
            return 0;
    return rows >= (options->max_batch > 1 ? 1 : 2) && rows <= CVD_MAX_FILE_BATCH ? (int)rows : 0;
}

static bool is(const cvd_onnx_node *node, const char *names)
{
    return cvd_onnx_find_word(names, node->known->name) != NULL;
}

/* Replaces a short list among the inputs by a copy that may be changed. NULL if there is none. */
static cvd_number *edit_list(const cvd_onnx_node *node, int input, int *count)
{
    const cvd_array *list = cvd_onnx_input(node, input);
    if (!list || !cvd_array_is_constant(list) || cvd_array_is_batched(list) ||
        cvd_array_count(list) > CVD_MAX_RANK)
        return NULL;
    *count = (int)cvd_array_count(list);
    cvd_number *numbers = cvd_builder_alloc(node->b, *count, sizeof *numbers);
    cvd_array *copy = cvd_build_constant(node->b, &list->shape, CVD_HOST_NUMBER, numbers);
    if (!numbers || !copy)
        return NULL;
    for (int i = 0; i < *count; i++)
        numbers[i] = cvd_array_at(list, i);
    node->inputs[input] = copy;
    return numbers;
}

/* The factor is on the axis of the new shape that has as many elements inside it as x has. */
static void open_reshape(const cvd_onnx_node *node, const cvd_array *x, int64_t rows)
{
    cvd_shape shape = {0};
    cvd_number *sizes = edit_list(node, 1, &shape.rank);
    int open = -1;
    for (int axis = 0; sizes && axis < shape.rank; axis++) {
        const int64_t size = cvd_onnx_clamp(sizes[axis].value);
        if (sizes[axis].times_batch || size < -1 ||
            (size == 0 && (axis >= x->shape.rank || cvd_is_batch_axis(x, axis))))
            return;
        shape.dims[axis] = size > 0 ? size : size == 0 ? x->shape.dims[axis] : 1;
        open = size < 0 ? axis : open;
    }
    const int64_t total = rows * cvd_array_count(x), known = cvd_shape_elements(&shape);
    if (!sizes || total == 0 || known == 0 || total % known != 0)
        return;
    if (open >= 0)
        shape.dims[open] = total / known;
    int64_t inside = x->batch.inner, after = 1;
    for (int axis = x->batch.axis + 1; axis < x->shape.rank; axis++)
        inside *= x->shape.dims[axis];
    int axis = shape.rank - 1;
    while (axis >= 0 && (after *= shape.dims[axis]) <= inside)
        axis--;
    if (axis >= 0 && axis != open && sizes[axis].value > 0 && shape.dims[axis] % rows == 0)
        sizes[axis] = (cvd_number){(double)shape.dims[axis] / (double)rows, true, 0};
}

/* For a list whose element `index` is the size that the batch axis of x has already. */
static void open_size(const cvd_array *x, cvd_number *sizes, int count, int index, int64_t rows)
{
    const double size = (double)x->shape.dims[x->batch.axis];
    if (index >= 0 && index < count && !sizes[index].times_batch &&
        sizes[index].value == size * (double)rows)
        sizes[index] = (cvd_number){size, true, 0};
}

static void open_sizes(const cvd_onnx_node *node, const cvd_array *x, int64_t rows)
{
    int count;
    cvd_number *sizes = edit_list(node, is(node, "Expand") ? 1 : is(node, "Slice") ? 2 : 3, &count);
    if (!sizes)
        return;
    if (is(node, "Expand")) {
        open_size(x, sizes, count, x->batch.axis + count - x->shape.rank, rows);
        return;
    }
    int axes[CVD_MAX_RANK];
    const cvd_onnx_list given =
        cvd_onnx_get_list(node, is(node, "Slice") ? 3 : CVD_NO_INPUT, "axes");
    for (int i = cvd_onnx_axes(node, given, x->shape.rank, axes) - 1; i >= 0; i--)
        if (cvd_is_batch_axis(x, axes[i]))
            open_size(x, sizes, count, i, rows);
}

/* Gives the factor of x to the operands that repeat along it, with axes aligned from the last. */
static void open_operands(const cvd_onnx_node *node, const cvd_array *x, int64_t rows)
{
    for (int i = 0; i < node->input_count; i++) {
        cvd_array *operand = node->inputs[i];
        if (!operand || cvd_array_is_batched(operand) ||
            node->known->constant_inputs & CVD_INPUT(cvd_min(i, 31)))
            continue;
        const int axis = x->batch.axis + operand->shape.rank - x->shape.rank;
        if (axis >= 0 && operand->shape.dims[axis] == rows * x->shape.dims[x->batch.axis])
            node->inputs[i] = cvd_build_one_row(node->b, operand, cvd_batch_at(x, axis), rows);
    }
}

/* These are not folded, and repeats cannot be seen in a computed tensor. So where a decoder's
 * constant queries attend to each other, the factor is looked for on their first axis. */
static bool open_queries(const cvd_onnx_node *node, int64_t rows)
{
    cvd_array *x = is(node, "Attention Softmax") ? node->inputs[0] : NULL;
    if (!x || x->shape.rank < 2 || x->shape.dims[0] < rows)
        return false;
    const cvd_batch_factor batch = {0, x->shape.dims[0] / rows};
    node->inputs[0] = cvd_build_one_row(node->b, x, batch, rows);
    return cvd_array_is_batched(node->inputs[0]);
}

void cvd_onnx_open_batch(const cvd_onnx_node *node, int64_t rows)
{
    int first = 0;
    while (first < node->input_count &&
           !(node->inputs[first] && cvd_array_is_batched(node->inputs[first])))
        first++;
    if (first == node->input_count) {
        if (!open_queries(node, rows))
            return;
        first = 0;
    }
    const cvd_array *x = node->inputs[first];
    if (first == 0 && is(node, "Reshape"))
        open_reshape(node, x, rows);
    else if (first == 0 && is(node, "Expand Resize Slice"))
        open_sizes(node, x, rows);
    else
        open_operands(node, x, rows);
}
