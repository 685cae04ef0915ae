#include "server/kserve/metadata.h"

#include "base/arith.h"
#include "base/version.h"
#include "server/kserve/response_writer.h"

#include <inttypes.h>

void cvd_encode_error(cvd_text *out, const char *message)
{
    cJSON *root = cJSON_CreateObject();
    cJSON_AddStringToObject(root, "error", message);
    cvd_json_write(out, root);
}

static cJSON *create_named(const char *name)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "name", name);
    return object;
}

cJSON *cvd_server_metadata(const cvd_server_options *options)
{
    static const char *const extensions[] = {"binary_tensor_data",  "classification",
                                             "model_configuration", "model_repository",
                                             "schedule_policy",     "statistics"};
    cJSON *root = create_named("convd");
    cJSON_AddStringToObject(root, "version", CVD_VERSION);
    cJSON *list = cvd_put_value(root, "extensions",
                                cJSON_CreateStringArray(extensions, CVD_COUNT(extensions)));
    if (options->allow_shared_memory)
        cvd_put_formatted(list, NULL, "system_shared_memory");
    if (options->allow_shared_memory && options->devices[0]->backend->open_shared)
        cvd_put_formatted(list, NULL, "cuda_shared_memory");
    return root;
}

/* An image format stands for exactly three dims. */
static const char *format_of(const cvd_port *input, int dims_count)
{
    if (dims_count != 3 ||
        (!cvd_type_holds_pixels(input->type) && input->declared.format == CVD_FORMAT_UNSTATED))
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

/* Metadata and the model's configuration list the same ports, under different keys. */
static void add_ports(cJSON *list, const cvd_model *model, bool inputs, bool as_config)
{
    const cvd_port *ports = inputs ? model->graph->inputs : model->graph->outputs;
    const int count = inputs ? model->graph->input_count : cvd_served_output_count(model->graph);
    const int first_axis = as_config && cvd_model_shows_batch(model);
    int order[CVD_MAX_PORTS];
    cvd_ports_in_order(ports, count, order);
    for (int i = 0; i < count; i++) {
        const cvd_port *port = &ports[order[i]];
        const cvd_shape shape = cvd_port_open_shape(model, inputs, order[i]);
        cJSON *item = cvd_put_value(list, NULL, create_named(port->name));
        cvd_put_formatted(item, as_config ? "data_type" : "datatype", "%s%s",
                          as_config ? "TYPE_" : "", cvd_type_of(port->type)->name);
        if (as_config && inputs)
            cvd_put_formatted(item, "format", "FORMAT_%s",
                              format_of(port, shape.rank - first_axis));
        cvd_put_integers(item, as_config ? "dims" : "shape", shape.dims + first_axis,
                         shape.rank - first_axis);
    }
}

/* The lowest version above that one which takes requests, or 0. */
static int64_t next_version(const cvd_registry *registry, const char *name, int64_t after)
{
    int64_t next = 0;
    CVD_FOR_EACH_MODEL (entry, registry, name) {
        const int64_t version = entry->version;
        if (cvd_phase_takes_requests(entry->phase) && version > after && (!next || version < next))
            next = version;
    }
    return next;
}

cJSON *cvd_model_metadata(const cvd_registry *registry, const char *name, int64_t version,
                          const cvd_instance_info *info)
{
    cJSON *root = create_named(name), *versions = cJSON_AddArrayToObject(root, "versions");
    for (int64_t at = 0; version == CVD_LATEST_VERSION && (at = next_version(registry, name, at));)
        cvd_put_formatted(versions, NULL, "%" PRId64, at);
    if (cJSON_GetArraySize(versions) == 0)
        cvd_put_formatted(versions, NULL, "%" PRId64, info->model->version);
    cJSON_AddStringToObject(root, "platform", "convd");
    add_ports(cJSON_AddArrayToObject(root, "inputs"), info->model, true, false);
    add_ports(cJSON_AddArrayToObject(root, "outputs"), info->model, false, false);
    return root;
}

cJSON *cvd_model_config(const char *name, const cvd_instance_info *info)
{
    const cvd_model *model = info->model;
    const bool shows_batch = cvd_model_shows_batch(model);
    cJSON *root = create_named(name);
    cJSON_AddStringToObject(root, "platform", "convd");
    cJSON_AddStringToObject(root, "backend", "convd");
    const int most_rows =
        model->graph->file_batch ? model->graph->file_batch : info->options.max_batch;
    cJSON_AddNumberToObject(root, "max_batch_size", shows_batch ? most_rows : 0);
    add_ports(cJSON_AddArrayToObject(root, "input"), model, true, true);
    add_ports(cJSON_AddArrayToObject(root, "output"), model, false, true);
    if (model->graph->batched && shows_batch)
        cvd_put_exact_count(cJSON_AddObjectToObject(root, "dynamic_batching"),
                            "max_queue_delay_microseconds",
                            (uint64_t)info->options.max_batch_delay_ns / 1000);
    cJSON_AddRawToObject(root, "parameters", model->parameters ? model->parameters : "{}");
    return root;
}

cJSON *cvd_repository_index(const cvd_registry *registry, bool only_ready)
{
    static const struct {
        const char *state, *reason;
    } phases[] = {[CVD_MODEL_LOADING] = {"LOADING", ""},
                  [CVD_MODEL_READY] = {"READY", ""},
                  [CVD_MODEL_ON_DEMAND] = {"READY", "not in memory; its next request loads it"},
                  [CVD_MODEL_UNAVAILABLE] = {"UNAVAILABLE", "unloaded"}};
    cJSON *list = cJSON_CreateArray();
    CVD_FOR_EACH_MODEL (entry, registry, NULL) {
        const cvd_load_state state = cvd_registered_read(entry);
        if (only_ready && !cvd_phase_takes_requests(state.phase))
            continue;
        cJSON *item = cvd_put_value(list, NULL, create_named(entry->name));
        cvd_put_formatted(item, "version", "%" PRId64, entry->version);
        cJSON_AddStringToObject(item, "state", phases[state.phase].state);
        const char *usual = phases[state.phase].reason;
        cJSON_AddStringToObject(item, "reason", state.failure.status ? state.failure.text : usual);
    }
    return list;
}
