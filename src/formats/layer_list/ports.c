#include "formats/layer_list/ports.h"

#include "base/arith.h"
#include "formats/json_document.h"
#include "formats/layer_list/attributes.h"
#include "graph/infer.h"

#include <stdlib.h>
#include <string.h>

static cvd_status read_shape(cvd_port *port, const cJSON *object, bool batched, cvd_error *err)
{
    const cJSON *sizes = cvd_json_find(object, "served_as");
    if (!sizes)
        return CVD_OK;
    cvd_shape shape = {.dims = {batched ? CVD_BATCH : 0}};
    const int count = cvd_json_to_integers(sizes, 0, CVD_MAX_ELEMENTS, shape.dims + batched,
                                           CVD_MAX_RANK - batched);
    if (count < 0)
        return cvd_json_mismatch(sizes, "a short list of sizes", err);
    shape.rank = count + batched;
    cvd_shape solid = shape; /* an empty port's other axes must multiply without overflow too */
    for (int axis = 0; axis < shape.rank; axis++)
        solid.dims[axis] = cvd_max(shape.dims[axis], 1);
    if (cvd_shape_elements(&solid) > CVD_MAX_ELEMENTS ||
        cvd_max(cvd_shape_elements(&shape), 1) != cvd_shape_elements(&port->shape))
        return cvd_fail(err, CVD_EINVAL, "%s cannot be served as %s",
                        cvd_shape_format(&port->shape).text, cvd_shape_format(&shape).text);
    port->shape = shape;
    return CVD_OK;
}

/* `integer` is the type that the key of that name stands for. */
static cvd_status read_type(cvd_port *port, const cJSON *object, cvd_type integer, cvd_error *err)
{
    const cJSON *type = cvd_json_find(object, "type");
    bool is_integer = false;
    CVD_TRY(cvd_json_get_bool(object, "integer", &is_integer, err));
    if (type && is_integer)
        return cvd_fail(err, CVD_EINVAL, "give \"type\" or \"integer\", not both");
    port->type = is_integer ? integer : CVD_TYPE_FLOAT;
    if (type && !(cJSON_IsString(type) && cvd_type_find(type->valuestring, &port->type)))
        return cvd_json_mismatch(
            type, "FP32, FP16, BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32 or INT64", err);
    return CVD_OK;
}

cvd_status cvd_list_read_input(cvd_graph *graph, cvd_port *input, const cJSON *object,
                               cvd_error *err)
{
    CVD_TRY(read_shape(input, object, graph->batched, err));
    CVD_TRY(read_type(input, object, CVD_TYPE_UINT8, err));
    graph->tensors[input->tensor].storage = cvd_type_storage(input->type);
    return CVD_OK;
}

static cvd_status read_count(cvd_port *output, const cJSON *object, cvd_error *err)
{
    const cJSON *name = cvd_json_find(object, "counted_by");
    const cJSON *given_axis = cvd_json_find(object, "counted_axis");
    if (!name && !given_axis)
        return CVD_OK;
    CVD_TRY(cvd_json_require(object, "counted_by", err));
    CVD_TRY(cvd_json_require(object, "counted_axis", err));
    int64_t axis;
    const char *text = cJSON_GetStringValue(name);
    if (!text)
        return cvd_json_mismatch(name, "the name of an output", err);
    if (!cvd_json_to_integer(given_axis, 0, CVD_MAX_RANK - 1, &axis))
        return cvd_json_mismatch(given_axis, "an axis", err);
    output->counted_axis = (int)axis;
    output->counted_by = strdup(text);
    return output->counted_by ? CVD_OK : cvd_graph_out_of_memory(err);
}

static cvd_status read_checks(cvd_port *output, const cJSON *list, cvd_error *err)
{
    if (!list)
        return CVD_OK;
    cvd_text messages = {0};
    bool valid = cJSON_IsArray(list) && list->child;
    for (const cJSON *item = list->child; valid && item; item = item->next) {
        valid = cJSON_IsString(item) && !strchr(item->valuestring, '\n');
        cvd_text_printf(&messages, "%s\n", valid ? item->valuestring : "");
    }
    output->checks = messages.data;
    if (!valid)
        return cvd_json_mismatch(list, "a list of messages of one line each", err);
    return messages.failed ? cvd_graph_out_of_memory(err) : CVD_OK;
}

cvd_status cvd_list_read_output(const cvd_graph *graph, cvd_port *output, const cJSON *object,
                                cvd_error *err)
{
    CVD_TRY(read_shape(output, object, graph->batched, err));
    CVD_TRY(read_type(output, object, CVD_TYPE_INT64, err));
    CVD_TRY(read_count(output, object, err));
    return read_checks(output, cvd_json_find(object, "checks"), err);
}

void cvd_list_put_port(cJSON *object, const cvd_graph *graph, const cvd_port *port)
{
    if (!cvd_shape_equal(&graph->tensors[port->tensor].shape, &port->shape))
        cvd_layer_put_shape(object, "served_as", &port->shape);
    if (port->type != CVD_TYPE_FLOAT)
        cvd_put_text(object, "type", cvd_type_of(port->type)->name);
    if (port->counted_by) {
        cvd_put_text(object, "counted_by", port->counted_by);
        cJSON_AddNumberToObject(object, "counted_axis", port->counted_axis);
    }
    cJSON *checks = port->checks ? cJSON_AddArrayToObject(object, "checks") : NULL;
    for (const char *at = port->checks; at && *at; at += strcspn(at, "\n") + 1)
        cvd_put_formatted(checks, NULL, "%.*s", (int)strcspn(at, "\n"), at);
}
