#include "server/encoder.h"

#include "base/arith.h"
#include "base/escape.h"
#include "base/half.h"
#include "base/version.h"
#include "server/classify.h"
#include "server/number.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void put(cvd_text *out, const char *literal)
{
    cvd_text_append(out, literal, strlen(literal));
}

/* Starts the index-th object of a list, or a lone one, with its name. */
static void open_named(cvd_text *out, int index, const char *name)
{
    put(out, index ? ",{\"name\":" : "{\"name\":");
    cvd_json_append_string(out, name);
}

static void put_dims(cvd_text *out, const char *key, const cvd_shape *shape, int first_axis)
{
    cvd_text_printf(out, ",\"%s\":[", key);
    for (int axis = first_axis; axis < shape->rank; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis > first_axis ? "," : "", shape->dims[axis]);
    put(out, "]");
}

void cvd_encode_error(cvd_text *out, const char *message)
{
    put(out, "{\"error\":");
    cvd_json_append_string(out, message);
    put(out, "}");
}

void cvd_encode_server_metadata(cvd_text *out, const cvd_server_options *options)
{
    put(out, "{\"name\":\"convd\",\"version\":\"" CVD_VERSION "\",\"extensions\":"
             "[\"binary_tensor_data\",\"classification\",\"model_configuration\","
             "\"model_repository\",\"schedule_policy\",\"statistics\"");
    put(out, options->allow_shared_memory ? ",\"system_shared_memory\"]}" : "]}");
}

void cvd_encode_model_readiness(cvd_text *out, const char *name)
{
    open_named(out, 0, name);
    put(out, ",\"ready\":true}");
}

static const char *datatype_of(const cvd_port *port, bool is_input)
{
    if (is_input)
        return cvd_datatype_name(cvd_input_type(port));
    return port->integer ? "INT64" : port->declared.half ? "FP16" : "FP32";
}

/* The protocol marks an open axis by -1, which CVD_BATCH is too. */
static cvd_shape common_shape(const cvd_model *model, const cvd_port *ports, int index)
{
    const bool is_input = ports == model->graph->inputs;
    cvd_shape shape = *cvd_port_shape(&ports[index]);
    if (ports[index].declared.one_row)
        shape.dims[0] = 1;
    while ((model = model->next_shape)) {
        const cvd_port *others = is_input ? model->graph->inputs : model->graph->outputs;
        for (int axis = 0; axis < shape.rank; axis++)
            if (cvd_port_shape(&others[index])->dims[axis] !=
                cvd_port_shape(&ports[index])->dims[axis])
                shape.dims[axis] = -1;
    }
    return shape;
}

static void put_port_metadata(cvd_text *out, const cvd_model *model, const cvd_port *ports,
                              int count)
{
    const cvd_graph *graph = model->graph;
    int order[CVD_MAX_PORTS];
    cvd_ports_in_order(ports, count, order);
    for (int i = 0; i < count; i++) {
        const cvd_port *port = &ports[order[i]];
        open_named(out, i, port->name);
        cvd_text_printf(out, ",\"datatype\":\"%s\"", datatype_of(port, ports == graph->inputs));
        const cvd_shape shape = common_shape(model, ports, order[i]);
        put_dims(out, "shape", &shape, 0);
        put(out, "}");
    }
}

void cvd_encode_model_metadata(cvd_text *out, const cvd_served_model *served,
                               const cvd_instance_info *info)
{
    const cvd_graph *graph = info->model->graph;
    open_named(out, 0, served->name);
    cvd_text_printf(out, ",\"versions\":[\"%" PRId64 "\"],\"platform\":\"convd\",\"inputs\":[",
                    served->version);
    put_port_metadata(out, info->model, graph->inputs, graph->input_count);
    put(out, "],\"outputs\":[");
    put_port_metadata(out, info->model, graph->outputs, graph->output_count);
    put(out, "]}");
}

/* An image format stands for exactly three dims. */
static const char *format_of(const cvd_port *input, int dims_count)
{
    if (dims_count != 3)
        return "NONE";
    if (input->declared.format != CVD_FORMAT_UNSTATED)
        return input->declared.format == CVD_FORMAT_NHWC ? "NHWC" : "NCHW";
    /* Otherwise the sizes decide, as they do for a photograph. */
    const cvd_shape *shape = cvd_port_shape(input);
    const int64_t *dims = shape->dims + shape->rank - 3;
    cvd_frame frame;
    const bool is_picture = cvd_frame_of(&(cvd_shape){4, {1, dims[0], dims[1], dims[2]}},
                                         &input->preprocessing, &frame);
    return is_picture && frame.channels_last ? "NHWC" : "NCHW";
}

static void put_port_config(cvd_text *out, const cvd_model *model, const cvd_port *ports, int count)
{
    const bool is_input = ports == model->graph->inputs;
    const int first_axis = cvd_model_shows_batch(model) ? 1 : 0;
    int order[CVD_MAX_PORTS];
    cvd_ports_in_order(ports, count, order);
    for (int i = 0; i < count; i++) {
        const cvd_port *port = &ports[order[i]];
        const cvd_shape shape = common_shape(model, ports, order[i]);
        open_named(out, i, port->name);
        cvd_text_printf(out, ",\"data_type\":\"TYPE_%s\"", datatype_of(port, is_input));
        if (is_input)
            cvd_text_printf(out, ",\"format\":\"FORMAT_%s\"",
                            format_of(port, shape.rank - first_axis));
        put_dims(out, "dims", &shape, first_axis);
        put(out, "}");
    }
}

void cvd_encode_model_config(cvd_text *out, const cvd_served_model *served,
                             const cvd_instance_info *info)
{
    const cvd_graph *graph = info->model->graph;
    open_named(out, 0, served->name);
    cvd_text_printf(out, ",\"platform\":\"convd\",\"backend\":\"convd\",\"max_batch_size\":%d",
                    cvd_model_shows_batch(info->model) ? info->options.max_batch : 0);
    put(out, ",\"input\":[");
    put_port_config(out, info->model, graph->inputs, graph->input_count);
    put(out, "],\"output\":[");
    put_port_config(out, info->model, graph->outputs, graph->output_count);
    put(out, "]");
    if (graph->batched && cvd_model_shows_batch(info->model))
        cvd_text_printf(out, ",\"dynamic_batching\":{\"max_queue_delay_microseconds\":%" PRId64 "}",
                        info->options.max_batch_delay_ns / 1000);
    cvd_text_printf(out, ",\"parameters\":%s}",
                    info->model->parameters ? info->model->parameters : "{}");
}

/* One output of one request. */
typedef struct {
    const cvd_model *model;
    const cvd_wanted_output *wanted;
    const float *values;
    int64_t rows, row_elements;
    cvd_text *json, *binary;
} output_writer;

/* The device computes them as floats. NaN, and what no INT64 holds, become the least one. */
static int64_t to_integer(float value)
{
    return value > -0x1p63F && value < 0x1p63F ? (int64_t)value : INT64_MIN;
}

void cvd_encode_binary_tensor(cvd_text *out, const cvd_port *port, const float *values, int rows)
{
    const size_t count = (size_t)(rows * cvd_shape_elements(&port->shape));
    if (!port->integer && !port->declared.half)
        cvd_text_append(out, values, count * sizeof(float));
    for (size_t i = 0; port->declared.half && i < count; i++)
        cvd_text_append(out, &(cvd_half){cvd_half_from_float(values[i])}, sizeof(cvd_half));
    for (size_t i = 0; port->integer && i < count; i++)
        cvd_text_append(out, &(int64_t){to_integer(values[i])}, sizeof(int64_t));
}

cvd_shape cvd_output_shape(const cvd_graph *graph, const cvd_port *port, int64_t rows)
{
    cvd_shape shape = *cvd_port_shape(port);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == CVD_BATCH) {
            shape.dims[axis] = rows;
            return shape;
        }
    }
    const int64_t images = cvd_max(graph->inputs[0].shape.dims[0], 1);
    if ((shape.rank > 0 && shape.dims[0] == images) || shape.rank == CVD_MAX_RANK) {
        shape.dims[0] = rows * shape.dims[0];
    } else if (rows > 1) {
        memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof *shape.dims);
        shape.dims[0] = rows;
    }
    return shape;
}

static void put_tensor(const output_writer *w, const cvd_port *port)
{
    const cvd_shape shape = cvd_output_shape(w->model->graph, port, w->rows);
    const int64_t count = w->rows * w->row_elements;
    cvd_text_printf(w->json, ",\"datatype\":\"%s\"", datatype_of(port, false));
    put_dims(w->json, "shape", &shape, 0);
    if (w->wanted->place.region)
        return;
    if (w->wanted->binary) {
        cvd_encode_binary_tensor(w->binary, port, w->values, (int)w->rows);
        return;
    }
    put(w->json, ",\"data\":[");
    for (int64_t i = 0; i < count; i++) {
        put(w->json, i ? "," : "");
        if (port->integer)
            cvd_text_printf(w->json, "%" PRId64, to_integer(w->values[i]));
        else if (port->declared.half)
            cvd_number_append(w->json, cvd_half_to_float(cvd_half_from_float(w->values[i])));
        else
            cvd_number_append(w->json, w->values[i]);
    }
    put(w->json, "]");
}

/* "score:index:label". Some clients need the label, so the index stands in for a missing one. */
static void put_class(const output_writer *w, const cvd_class *best, int64_t classes, bool first)
{
    cvd_text text = {0};
    cvd_text_printf(&text, "%f:%" PRId64 ":", (double)best->score, best->index);
    const char *label = cvd_model_label(w->model, w->wanted->port, classes, best->index);
    if (label)
        put(&text, label);
    else
        cvd_text_printf(&text, "%" PRId64, best->index);
    const uint32_t length = (uint32_t)text.length;
    if (text.failed) {
        w->json->failed = true;
    } else if (w->wanted->binary) {
        cvd_text_append(w->binary, &length, sizeof length);
        cvd_text_append(w->binary, text.data, text.length);
    } else {
        put(w->json, first ? "" : ",");
        cvd_json_append_string(w->json, text.data);
    }
    cvd_text_free(&text);
}

/* As in Triton, an output without a batch axis is ranked as a whole, however many rows it had. */
static void put_classes(const output_writer *w)
{
    const bool by_row = cvd_model_shows_batch(w->model);
    const int64_t rows = by_row ? w->rows : 1, classes = w->rows * w->row_elements / rows;
    const int64_t count = cvd_min(w->wanted->classes, classes);
    cvd_class *best = calloc(2 * (size_t)count, sizeof *best);
    if (!best) {
        w->json->failed = true;
        return;
    }
    put(w->json, ",\"datatype\":\"BYTES\"");
    put_dims(w->json, "shape", &(cvd_shape){2, {rows, count}}, by_row ? 0 : 1);
    put(w->json, w->wanted->binary ? "" : ",\"data\":[");
    for (int64_t row = 0; row < rows; row++) {
        cvd_classify(w->values + row * classes, classes, best, count);
        for (int64_t i = 0; i < count; i++)
            put_class(w, &best[i], classes, row == 0 && i == 0);
    }
    put(w->json, w->wanted->binary ? "" : "]");
    free(best);
}

void cvd_encode_reply_start(cvd_text *out, const cvd_served_model *served)
{
    put(out, "{\"model_name\":");
    cvd_json_append_string(out, served->name);
    cvd_text_printf(out, ",\"model_version\":\"%" PRId64 "\"", served->version);
}

void cvd_encode_outputs(cvd_text *out, cvd_text *binary, const cvd_model *model,
                        const cvd_envelope *envelope, const float *const *outputs)
{
    put(out, ",\"outputs\":[");
    for (int i = 0; i < envelope->output_count; i++) {
        const cvd_wanted_output *wanted = &envelope->outputs[i];
        const cvd_port *port = &model->graph->outputs[wanted->port];
        const cvd_shape *shape = &port->shape;
        const output_writer writer = {.model = model,
                                      .wanted = wanted,
                                      .values = outputs[wanted->port],
                                      .rows = envelope->rows,
                                      .row_elements = cvd_shape_elements(shape),
                                      .json = out,
                                      .binary = binary};
        const size_t binary_start = binary->length;
        open_named(out, i, port->name);
        if (wanted->classes > 0)
            put_classes(&writer);
        else
            put_tensor(&writer, port);
        /* Triton's C++ client rejects an output whose parameters lack this one. */
        if (wanted->binary)
            cvd_text_printf(out, ",\"parameters\":{\"binary_data_size\":%zu}",
                            binary->length - binary_start);
        put(out, "}");
    }
    put(out, "]");
}

size_t cvd_encode_inference(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                            const cvd_envelope *envelope, const float *const *outputs)
{
    cvd_encode_reply_start(out, served);
    if (envelope->id) {
        put(out, ",\"id\":");
        cvd_json_append_string(out, envelope->id);
    }
    cvd_text binary = {0};
    cvd_encode_outputs(out, &binary, model, envelope, outputs);
    put(out, "}");
    const size_t json_bytes = out->length;
    cvd_text_append(out, binary.data, binary.length);
    out->failed |= binary.failed;
    cvd_text_free(&binary);
    return json_bytes;
}
