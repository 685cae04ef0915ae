/* Joins a parsed layer list and its weights into a graph.
 * The graph numbers tensors in the order that they are added, so entry i makes tensor i. */
#include "formats/layer_list/layer_list.h"

#include "base/log.h"
#include "formats/layer_list/ports.h"
#include "formats/layer_list/skipped_blocks.h"
#include "formats/safetensors.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads "mean" or "std", as one number or as one per channel, into values. */
static cvd_status get_per_channel(const cJSON *input, const char *key, double fallback,
                                  double *values, int channels, cvd_error *err)
{
    const cJSON *given = cvd_json_find(input, key);
    const bool is_list = cJSON_IsArray(given);
    if (is_list && cJSON_GetArraySize(given) != channels)
        return cvd_fail(err, CVD_EINVAL, "\"%s\" has %d values for %d channels", key,
                        cJSON_GetArraySize(given), channels);
    const cJSON *item = is_list ? given->child : given;
    for (int c = 0; c < channels; c++) {
        values[c] = item ? cJSON_GetNumberValue(item) : fallback; /* NaN if it is no number */
        if (!isfinite(values[c]))
            return cvd_json_mismatch(given, "a number or a list of numbers", err);
        if (is_list && item)
            item = item->next;
    }
    return CVD_OK;
}

static bool lists_values(const cJSON *input, const char *key, int count)
{
    const cJSON *given = cvd_json_find(input, key);
    return cJSON_IsArray(given) && cJSON_GetArraySize(given) == count;
}

/* "unknown" is what `convd convert` writes for an ONNX input whose range nobody gave. */
static cvd_status read_scale(cvd_preprocessing *rule, const cJSON *input, double *scale,
                             cvd_error *err)
{
    const cJSON *given = cvd_json_find(input, "scale");
    const bool has_others = cvd_json_find(input, "mean") || cvd_json_find(input, "std");
    if (!cJSON_IsString(given) || strcmp(given->valuestring, "unknown") != 0) {
        rule->scale_given = given != NULL;
        rule->range = given || has_others ? CVD_RANGE_GIVEN : CVD_RANGE_DEFAULT;
        return cvd_json_get_number(input, "scale", scale, err);
    }
    rule->range = CVD_RANGE_UNKNOWN;
    return has_others ? cvd_json_mismatch(given, "a number where there is a mean or std", err)
                      : CVD_OK;
}

/* `planes` is the size of the second axis. `scratch` holds 2 * (planes + CVD_COLOURS) numbers. */
static cvd_status set_pixel_rule(cvd_port *port, const cJSON *input, int planes, double *scratch,
                                 cvd_error *err)
{
    cvd_frame frame;
    port->preprocessing.channels_first =
        lists_values(input, "mean", planes) || lists_values(input, "std", planes);
    const bool last = cvd_port_frame(port, &frame) && frame.channels_last;
    const int channels = last ? frame.channels : planes;
    double scale = 1.0 / 255, *mean = scratch, *std = scratch + channels;
    CVD_TRY(read_scale(&port->preprocessing, input, &scale, err));
    if (scale == 0)
        return cvd_fail(err, CVD_EINVAL, "a \"scale\" of 0 would erase the pixels");
    CVD_TRY(get_per_channel(input, "mean", 0, mean, channels, err));
    CVD_TRY(get_per_channel(input, "std", 1, std, channels, err));
    for (int c = 0; c < channels; c++) {
        if (std[c] <= 0)
            return cvd_json_mismatch(cvd_json_find(input, "std"), "above 0", err);
        const double gain = scale / std[c], bias = -mean[c] / std[c];
        if (fabs(gain) * UINT8_MAX + fabs(bias) > FLT_MAX)
            return cvd_fail(err, CVD_EINVAL, "scale, mean and std make pixels too large for fp32");
    }
    for (int i = 0; i < planes; i++) { /* the server refuses UINT8 where this would be wrong */
        const int c = last ? 0 : i;
        port->pixel_gain[i] = (float)(scale / std[c]);
        port->pixel_bias[i] = (float)(-mean[c] / std[c]);
    }
    port->preprocessing.scale = scale;
    for (int c = 0; c < channels && c < CVD_COLOURS; c++) {
        port->preprocessing.mean[c] = mean[c];
        port->preprocessing.std[c] = std[c];
    }
    return cvd_preprocessing_read_keys(&port->preprocessing, input, err);
}

static cvd_status add_input(cvd_graph *graph, const cvd_list_entry *input, cvd_error *err)
{
    int tensor;
    CVD_TRY(cvd_graph_add_input(graph, input->name, &input->shapes.outputs[0], &tensor, err));
    CVD_TRY(cvd_list_read_input(graph, &graph->inputs[tensor], input->source, err));
    const cvd_shape *served = &graph->inputs[tensor].shape; /* four axes may be sent as NHWC */
    if (served->rank == 4 && cvd_shape_elements(served) > 0 &&
        !cvd_shape_equal(served, &input->shapes.outputs[0]))
        return cvd_fail(err, CVD_EINVAL, "an image cannot be served as another shape of image");
    const int channels = (int)input->shapes.outputs[0].dims[1];
    double *scratch = calloc(2 * ((size_t)channels + CVD_COLOURS), sizeof *scratch);
    if (!scratch)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for its mean and std");
    const cvd_status status =
        set_pixel_rule(&graph->inputs[tensor], input->source, channels, scratch, err);
    free(scratch);
    return status;
}

/* A layer's tensors in the file; NULL for those that it lacks. */
typedef struct {
    const cvd_stored_tensor *weight, *bias, *mean, *variance;
} stored_layer;

static cvd_status find_tensor(cvd_safetensors *file, const char *layer, const char *suffix,
                              const cvd_shape *shape, bool optional, const cvd_stored_tensor **out,
                              cvd_error *err)
{
    char name[CVD_MAX_NAME_BYTES + sizeof ".running_mean"];
    snprintf(name, sizeof name, "%s.%s", layer, suffix);
    return cvd_safetensors_find(file, name, shape, optional, out, err);
}

static cvd_status find_tensors(stored_layer *out, cvd_safetensors *file,
                               const cvd_list_entry *entry, cvd_error *err)
{
    const char *name = entry->name;
    const cvd_shape *weights = &entry->shapes.weights, per_filter = {1, {weights->dims[0]}};
    if (!cvd_operator_of(entry->settings.operation.op)->has_bias)
        return find_tensor(file, name, "weight", weights, false, &out->weight, err);
    if (!entry->settings.is_batch_norm) {
        CVD_TRY(find_tensor(file, name, "weight", weights, false, &out->weight, err));
        return find_tensor(file, name, "bias", &per_filter, true, &out->bias, err);
    }
    CVD_TRY(find_tensor(file, name, "running_mean", weights, false, &out->mean, err));
    CVD_TRY(find_tensor(file, name, "running_var", weights, false, &out->variance, err));
    CVD_TRY(find_tensor(file, name, "bias", weights, true, &out->bias, err));
    /* With affine=False, PyTorch stores neither weight nor bias. */
    return find_tensor(file, name, "weight", weights, !out->bias, &out->weight, err);
}

/* Turns a batch norm's gamma and beta into a gain and an offset. `scratch` is [2][channels]. */
static cvd_status fold_statistics(cvd_layer *layer, const stored_layer *stored, double eps,
                                  size_t channels, float *scratch, cvd_error *err)
{
    float *mean = scratch, *variance = scratch + channels;
    layer->normalised = true;
    CVD_TRY(cvd_safetensors_read(stored->mean, mean, err));
    CVD_TRY(cvd_safetensors_read(stored->variance, variance, err));
    for (size_t c = 0; c < channels; c++) {
        if (variance[c] < 0)
            return cvd_fail(err, CVD_EINVAL,
                            "tensor %s.running_var holds the negative variance %g at element %zu",
                            layer->name, variance[c], c);
        const double gain = (stored->weight ? layer->weights[c] : 1) / sqrt(variance[c] + eps);
        const double offset = layer->bias[c] - mean[c] * gain;
        if (!(fabs(gain) <= FLT_MAX && fabs(offset) <= FLT_MAX))
            return cvd_fail(err, CVD_EINVAL,
                            "channel %zu, of variance %g with eps %g, is scaled past the largest "
                            "fp32 number",
                            c, variance[c], eps);
        layer->weights[c] = (float)gain;
        layer->bias[c] = (float)offset;
    }
    return CVD_OK;
}

static cvd_status fill_layer(cvd_layer *layer, const cvd_list_entry *entry,
                             const stored_layer *stored, cvd_error *err)
{
    if (stored->weight)
        CVD_TRY(cvd_safetensors_read(stored->weight, layer->weights, err));
    if (stored->bias)
        CVD_TRY(cvd_safetensors_read(stored->bias, layer->bias, err));
    const cvd_operator *definition = cvd_operator_of(layer->operation.op);
    if (definition->check_weights)
        CVD_TRY(definition->check_weights(&layer->operation, layer->weights, err));
    if (!stored->mean)
        return CVD_OK;
    const size_t channels = (size_t)entry->shapes.weights.dims[0];
    float *scratch = calloc(2 * channels, sizeof *scratch);
    if (!scratch)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for its statistics");
    const cvd_status status =
        fold_statistics(layer, stored, entry->settings.eps, channels, scratch, err);
    free(scratch);
    return status;
}

typedef struct {
    const char *path;
    cvd_safetensors *file; /* NULL if no layer has weights */
} weights_source;

static cvd_status add_layer(cvd_graph *graph, const cvd_list_entry *entry,
                            const weights_source *weights, cvd_error *err)
{
    /* Finding the tensors first means that a list cannot make us allocate more than its file
     * holds. */
    stored_layer stored = {0};
    if (entry->shapes.weights.rank > 0 && find_tensors(&stored, weights->file, entry, err))
        return cvd_wrap(err, "%s", weights->path);
    int tensor;
    CVD_TRY(cvd_graph_add_layer(graph, entry->name, &entry->settings.operation, entry->inputs,
                                entry->input_count, entry->shapes.outputs, &tensor, err));
    for (int t = tensor; t < graph->tensor_count; t++)
        graph->tensors[t].storage = entry->settings.storage[t - tensor];
    if (fill_layer(&graph->layers[graph->tensors[tensor].producer], entry, &stored, err))
        return cvd_wrap(err, "%s", weights->path);
    return CVD_OK;
}

static cvd_status open_weights(weights_source *weights, const cvd_layer_list *list, cvd_error *err)
{
    int first = 0;
    while (first < list->entry_count && list->entries[first].shapes.weights.rank == 0)
        first++;
    if (first == list->entry_count)
        return CVD_OK;
    if (!weights->path)
        return cvd_fail(err, CVD_EINVAL,
                        "layer %s needs weights: name a safetensors file with the key \"weights\" "
                        "or with --weights",
                        list->entries[first].name);
    const cvd_status status = cvd_safetensors_open(&weights->file, weights->path, err);
    if (status == CVD_OK && !list->finite_weights)
        cvd_safetensors_allow_non_finite(weights->file);
    if (status == CVD_ENOENT)
        return cvd_fail(err, CVD_ENOENT,
                        "the weights file %s does not exist; --weights gives another",
                        weights->path);
    return status == CVD_OK ? CVD_OK : cvd_wrap(err, "%s", weights->path);
}

static cvd_status check_unused(const cvd_layer_list *list, const weights_source *weights,
                               cvd_error *err)
{
    const char *example = NULL;
    const size_t unused = weights->file ? cvd_safetensors_unused(weights->file, &example) : 0;
    if (unused == 0)
        return CVD_OK;
    if (cvd_check_no_skipped_blocks(list, weights->file, err))
        return cvd_wrap(err, "%s", weights->path);
    cvd_log_warning("%s: no layer uses %zu of its tensors, such as %s", weights->path, unused,
                    example);
    return CVD_OK;
}

static cvd_status fill_graph(cvd_graph *graph, const cvd_layer_list *list, weights_source *weights,
                             cvd_error *err)
{
    for (int i = 0; i < list->input_count; i++)
        if (add_input(graph, &list->entries[i], err))
            return cvd_wrap(err, "input %s", list->entries[i].name);
    CVD_TRY(open_weights(weights, list, err));
    for (int i = list->input_count; i < list->entry_count; i++)
        if (list->entries[i].source && add_layer(graph, &list->entries[i], weights, err))
            return cvd_wrap(err, "layer %s", list->entries[i].name);
    assert(graph->tensor_count == list->entry_count);
    for (int i = 0; i < list->output_count; i++) {
        CVD_TRY(cvd_graph_add_output(graph, list->outputs[i].name, list->outputs[i].entry, err));
        if (cvd_list_read_output(graph, &graph->outputs[i], list->outputs[i].source, err))
            return cvd_wrap(err, "output %s", list->outputs[i].name);
    }
    CVD_TRY(cvd_graph_link_outputs(graph, err));
    return check_unused(list, weights, err);
}

cvd_status cvd_layer_list_build(cvd_graph **out, const cvd_layer_list *list,
                                const char *weights_path, cvd_error *err)
{
    cvd_graph *graph;
    CVD_TRY(cvd_graph_create(&graph, list->batched, err));
    graph->file_batch = list->file_batch;
    weights_source weights = {.path = weights_path};
    const cvd_status status = fill_graph(graph, list, &weights, err);
    cvd_safetensors_close(weights.file);
    if (status == CVD_OK)
        *out = graph;
    else
        cvd_graph_destroy(graph);
    return status;
}
