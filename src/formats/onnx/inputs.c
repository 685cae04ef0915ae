#include "formats/onnx/inputs.h"

#include "formats/input_shape.h"
#include "formats/layer_list/layer_list.h"

#include <inttypes.h>

bool cvd_onnx_port_is_half(const Onnx__Port *port)
{
    const Onnx__TensorType *tensor = port->type ? port->type->tensor_type : NULL;
    return tensor && cvd_onnx_type_of(tensor->elem_type).type == CVD_TYPE_FLOAT16;
}

static cvd_status read_input(cvd_onnx_inputs *out, const Onnx__Port *port, cvd_error *err)
{
    const Onnx__TensorType *tensor = port->type ? port->type->tensor_type : NULL;
    CVD_TRY(cvd_check_name(cvd_onnx_text(port->name), err));
    if (!tensor)
        return cvd_fail(err, CVD_EINVAL, "it is not a tensor");
    const cvd_onnx_type type = cvd_onnx_type_of(tensor->elem_type);
    if (!type.supported)
        return cvd_fail(err, CVD_EINVAL,
                        "it is %s; inputs must be floats, BOOL, or integers that fit in INT64",
                        type.name);
    if (out->count == CVD_MAX_PORTS || (tensor->shape && tensor->shape->n_dim > CVD_MAX_RANK))
        return cvd_fail(err, CVD_EINVAL, "a model has at most %d inputs, of at most %d axes",
                        CVD_MAX_PORTS, CVD_MAX_RANK);
    cvd_shape shape = {.rank = tensor->shape ? (int)tensor->shape->n_dim : CVD_UNKNOWN_RANK};
    for (int axis = 0; tensor->shape && axis < shape.rank; axis++) {
        const int64_t size = tensor->shape->dim[axis]->dim_value;
        const bool fixed = size > 0 || (size == 0 && tensor->shape->dim[axis]->has_dim_value);
        shape.dims[axis] = fixed ? size : axis == 0 ? CVD_BATCH : CVD_OPEN_SIZE;
    }
    out->names[out->count] = port->name;
    out->types[out->count] = type.type;
    out->shapes[out->count++] = shape;
    return CVD_OK;
}

static cvd_shape open_shape(int rank)
{
    cvd_shape shape = {rank, {CVD_BATCH}};
    for (int axis = 1; axis < CVD_MAX_RANK; axis++)
        shape.dims[axis] = CVD_OPEN_SIZE;
    return shape;
}

static cvd_status set_size(cvd_shape *shape, int axis, int64_t size, cvd_error *err)
{
    if (size == 0 && shape->dims[axis] == 0)
        return CVD_OK;
    if (size < 1)
        return cvd_fail(err, CVD_EINVAL, "every size must be at least 1");
    if (shape->dims[axis] >= 0 && shape->dims[axis] != size)
        return cvd_fail(err, CVD_EINVAL, "axis %d is already fixed at %" PRId64, axis,
                        shape->dims[axis]);
    shape->dims[axis] = size;
    return CVD_OK;
}

/* The sizes leave the first axis out, unless there are as many as the input has axes. */
static cvd_status apply_option(cvd_onnx_inputs *inputs, const char *option, bool *given,
                               cvd_error *err)
{
    int input;
    cvd_shape sizes;
    CVD_TRY(cvd_input_shape_parse(option, inputs->names, inputs->count, &input, &sizes, err));
    given[input] = true;
    cvd_shape *shape = &inputs->shapes[input];
    if (shape->rank == CVD_UNKNOWN_RANK)
        *shape = open_shape(sizes.rank + 1);
    const int skipped = shape->rank - sizes.rank;
    if (skipped != 0 && skipped != 1)
        return cvd_fail(err, CVD_EINVAL, "the input has %d axes, so give the %d after the batch",
                        shape->rank, shape->rank - 1);
    for (int axis = skipped; axis < shape->rank; axis++)
        CVD_TRY(set_size(shape, axis, sizes.dims[axis - skipped], err));
    return CVD_OK;
}

/* A first size of 1 leaves an open batch open, so that requests can still share one. Sizes of the
 * wrong rank are left for the check of the whole configuration, which says what to write. */
static cvd_status apply_config(cvd_shape *shape, const cvd_shape *sizes, bool batched,
                               cvd_error *err)
{
    if (shape->rank == CVD_UNKNOWN_RANK)
        *shape = open_shape(sizes->rank + batched);
    const int skipped = shape->rank - sizes->rank;
    if (skipped != 1 && (skipped != 0 || batched))
        return CVD_OK;
    for (int axis = skipped; axis < shape->rank; axis++) {
        const int64_t size = sizes->dims[axis - skipped];
        if (size >= 0 && !(axis == 0 && size == 1))
            CVD_TRY(set_size(shape, axis, size, err));
    }
    return CVD_OK;
}

static bool lacks_sizes(const cvd_shape *shape)
{
    bool open = shape->rank == CVD_UNKNOWN_RANK;
    for (int axis = 1; axis < shape->rank; axis++)
        open |= shape->dims[axis] == CVD_OPEN_SIZE;
    return open;
}

cvd_status cvd_onnx_inputs_read(cvd_onnx_inputs *out, const Onnx__Graph *graph,
                                const cvd_onnx_index *index, const cvd_load_options *options,
                                cvd_diagnostics *diagnostics, cvd_error *err)
{
    out->count = 0;
    for (size_t i = 0; i < graph->n_input; i++) {
        const Onnx__Port *port = graph->input[i];
        if (cvd_onnx_index_find(index, port->name)->origin == CVD_FROM_INPUT &&
            read_input(out, port, err))
            cvd_diagnose(diagnostics, "", "input \"%.100s\": %s", cvd_onnx_text(port->name),
                         err->text);
    }
    const bool all_read = diagnostics->count == 0;
    if (all_read && (out->count == 0 || graph->n_output == 0))
        return cvd_fail(err, CVD_EINVAL, "the model has no %s", out->count ? "output" : "input");
    bool given[CVD_MAX_PORTS] = {0};
    for (size_t i = 0; out->count > 0 && i < options->input_shape_count; i++)
        if (apply_option(out, options->input_shapes[i], given, err) && all_read)
            return cvd_wrap(err, "--input-shape %s", options->input_shapes[i]);
    for (int i = 0; i < out->count; i++) {
        const cvd_triton_tensor *stated = cvd_triton_sized_input(options->config, out->names[i]);
        if (stated && !given[i] &&
            apply_config(&out->shapes[i], &stated->file_dims, options->config->max_batch > 0, err))
            return cvd_wrap(err, "input \"%.80s\" is %s in " CVD_TRITON_CONFIG_NAME, stated->name,
                            cvd_shape_format(&stated->file_dims).text);
        out->lacks_sizes[i] = lacks_sizes(&out->shapes[i]);
    }
    return CVD_OK;
}
