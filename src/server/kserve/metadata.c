/* The replies that describe the server and its models. */
#include "server/kserve/response_writer.h"

#include "base/version.h"
#include "server/kserve/response_parts.h"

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
    put_port_metadata(out, info->model, graph->outputs, cvd_served_output_count(graph));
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
    put_port_config(out, info->model, graph->outputs, cvd_served_output_count(graph));
    put(out, "]");
    if (graph->batched && cvd_model_shows_batch(info->model))
        cvd_text_printf(out, ",\"dynamic_batching\":{\"max_queue_delay_microseconds\":%" PRId64 "}",
                        info->options.max_batch_delay_ns / 1000);
    cvd_text_printf(out, ",\"parameters\":%s}",
                    info->model->parameters ? info->model->parameters : "{}");
}
