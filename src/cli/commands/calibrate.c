/* convd calibrate: a scales file from a folder of samples, and what 8 bits would cost. */
#include "calibrate/calibrate.h"

#include "base/log.h"
#include "cli/models/repository.h"
#include "cli/models/setup.h"
#include "cli/output.h"
#include "formats/samples/outliers.h"
#include "formats/scales/scales_file.h"
#include "server/kserve/prediction.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FEW_SAMPLES = 32, LAYERS_SHOWN = 5, FP16_MAX = 65504 };

typedef struct {
    const cvd_settings *settings;
    cvd_setup setup;
    const cvd_model *model;
    cvd_text path;
    cvd_sample_folder samples;
    int left_out;
    cvd_scales *scales;
    cvd_assessment assessments[CVD_QUANT_TYPES];
} job;

static cvd_status check_model(const cvd_model *model, cvd_error *err)
{
    if (model->next_shape)
        return cvd_fail(err, CVD_EINVAL,
                        "give --input-shape once for each input; the scales "
                        "then serve the other shapes too");
    bool has_dense_conv = false;
    for (int l = 0; l < model->graph->layer_count; l++) {
        const cvd_layer *layer = &model->graph->layers[l];
        if (cvd_function_quantises(cvd_operation_function(&layer->operation).kind))
            return cvd_fail(err, CVD_EINVAL,
                            "layer %s already quantises, with a scale of its own; run the model as "
                            "it is, or calibrate its unquantised original",
                            layer->name);
        has_dense_conv |= cvd_layer_is_dense_conv(layer);
    }
    if (!has_dense_conv)
        return cvd_fail(err, CVD_EINVAL,
                        "it has no dense convolution or linear layer, so nothing "
                        "in it could run in 8 bits");
    return CVD_OK;
}

/* Tries the path now, rather than after minutes of work. */
static cvd_status choose_path(job *j, cvd_error *err)
{
    const char *given = j->settings->output;
    cvd_text_printf(&j->path, given ? "%s" : "%s.scales.json", given ? given : j->model->name);
    if (j->path.failed)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for a path");
    if (cvd_is_folder(j->path.data))
        return cvd_fail(err, CVD_EINVAL,
                        "%s is a folder; give --output the name of the scales file to write",
                        j->path.data);
    const int file = open(j->path.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR);
    if (file < 0)
        return cvd_fail(err, CVD_EIO, "create %s: %s; %sname another file with --output",
                        j->path.data, strerror(errno), errno == EEXIST ? "remove it, or " : "");
    close(file);
    unlink(j->path.data);
    return CVD_OK;
}

static cvd_status read_samples(job *j, cvd_error *err)
{
    const char *folder = j->settings->operands[0];
    CVD_TRY(cvd_sample_folder_read(&j->samples, folder, j->model->graph,
                                   j->settings->calibrate.samples, err));
    const int offered = j->samples.rows;
    CVD_TRY(cvd_sample_folder_drop_outliers(&j->samples, j->model->graph, err));
    const int count = j->samples.rows;
    j->left_out = offered - count;
    if (count < 2)
        return cvd_fail(
            err, CVD_EINVAL,
            "%s gives %d sample%s of the shape %s, and at least 2 are needed; a hundred "
            "or so are best",
            folder, count, count == 1 ? "" : "s",
            cvd_shape_format(&j->model->graph->inputs[0].shape).text);
    if (j->samples.has_pixels)
        cvd_warn_of_default_preprocessing(j->model);
    if (count < FEW_SAMPLES)
        cvd_log_warning("%d samples are few, so the scales and the errors are rough; a hundred or "
                        "so are best",
                        count);
    cvd_log_info("calibrating %s on %d samples, and holding out %d more", j->model->name,
                 count - cvd_held_out_count(count), cvd_held_out_count(count));
    return CVD_OK;
}

static bool warn_if_over_fp16(const cvd_tensor_scales *tensor, const char *kind, const char *name)
{
    const double largest = fmaxf(-tensor->least, tensor->most);
    if (largest > FP16_MAX)
        cvd_log_warning(
            "%s %s reaches %.6g, and fp16 overflows past %d. What is not in 8 bits runs "
            "in fp16, so check the samples' range, or use --precision bf16 or tf32",
            kind, name, largest, FP16_MAX);
    return largest > FP16_MAX;
}

/* Warns of the first tensor only. The simulation runs in fp32, so it never shows an overflow. */
static void warn_of_overflow(const cvd_graph *graph, const cvd_tensor_scales *tensors)
{
    for (int i = 0; i < graph->input_count; i++)
        if (warn_if_over_fp16(&tensors[graph->inputs[i].tensor], "input", graph->inputs[i].name))
            return;
    for (int l = 0; l < graph->layer_count; l++)
        if (warn_if_over_fp16(&tensors[graph->layers[l].outputs[0]], "layer",
                              graph->layers[l].name))
            return;
}

static void put_assessment(cJSON *row, const job *j, cvd_quant_type type)
{
    const cvd_assessment *assessment = &j->assessments[type];
    cvd_put_text(row, "type", cvd_quant_type_name(type));
    uint64_t kept = 0;
    for (int l = 0; l < j->scales->layer_count; l++)
        kept += j->scales->layers[l].fp16_reason[type] != NULL;
    if (kept == (uint64_t)assessment->layer_count)
        cvd_log_warning("every layer is better off in fp16 than in %s, so use --precision fp16",
                        cvd_quant_type_name(type));
    cvd_put_count(row, "layers_in_8_bits", (uint64_t)assessment->layer_count - kept);
    cvd_put_count(row, "layers_in_fp16", kept);
    cvd_put_measure(row, "error", assessment->error);
    cvd_put_measure(row, "error_all_8_bit", assessment->error_all_8_bit);
    cJSON *layers = cJSON_AddArrayToObject(row, "layers");
    for (int i = 0; i < assessment->layer_count; i++) {
        cJSON *layer = cvd_put_row(layers);
        const cvd_sensitivity *found = &assessment->layers[i];
        const bool in_fp16 = j->scales->layers[found->layer].fp16_reason[type];
        cvd_put_text(layer, "layer", j->model->graph->layers[found->layer].name);
        cvd_put_measure(layer, "error_alone", found->error);
        cvd_put_text(layer, "precision", in_fp16 ? "fp16" : cvd_quant_type_name(type));
        cvd_put_text(layer, "kept_for", found->too_sensitive ? "accuracy" : in_fp16 ? "speed" : "");
    }
}

/* Shows all that are too sensitive and the next few, and drops the other layers from the row. */
static void print_layers(cJSON *row)
{
    static const cvd_column columns[] = {{"layer", "layer", CVD_CELL_TEXT, 0},
                                         {"error_alone", "error alone", CVD_CELL_FIXED, 4},
                                         {"precision", "precision", CVD_CELL_TEXT, 0},
                                         {"kept_for", "kept for", CVD_CELL_TEXT, 0},
                                         {0}};
    cJSON *layers = cJSON_GetObjectItem(row, "layers");
    int shown = LAYERS_SHOWN, rank = 1;
    for (const cJSON *layer = layers ? layers->child : NULL; layer; layer = layer->next, rank++)
        if (strcmp(cvd_get_text(layer, "kept_for"), "accuracy") == 0)
            shown = rank + LAYERS_SHOWN;
    while (cJSON_GetArrayItem(layers, shown))
        cJSON_DeleteItemFromArray(layers, shown);
    printf("\nMost sensitive to %s:\n", cvd_get_text(row, "type"));
    cvd_print_table(layers, columns, NULL);
}

static cvd_status print_report(const job *j, cvd_error *err)
{
    static const cvd_column columns[] = {
        {"type", "type", CVD_CELL_TEXT, 0},
        {"layers_in_8_bits", "8-bit layers", CVD_CELL_FIXED, 0},
        {"layers_in_fp16", "kept in fp16", CVD_CELL_FIXED, 0},
        {"error", "error", CVD_CELL_FIXED, 4},
        {"error_all_8_bit", "error if none is kept for accuracy", CVD_CELL_FIXED, 4},
        {0}};
    const int held_out = cvd_held_out_count(j->samples.rows);
    cJSON *report = cJSON_CreateObject();
    cvd_put_text(report, "model", j->model->name);
    cvd_put_text(report, "scales", j->path.data);
    cvd_put_hash(report, "weights_hash", j->scales->weights_hash);
    cvd_put_count(report, "calibration_samples", (uint64_t)(j->samples.rows - held_out));
    cvd_put_count(report, "held_out_samples", (uint64_t)held_out);
    cvd_put_count(report, "left_out_samples", (uint64_t)j->left_out);
    cvd_put_measure(report, "error_limit", j->settings->calibrate.error_limit);
    cJSON *types = cJSON_AddArrayToObject(report, "types");
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
        put_assessment(cvd_put_row(types), j, type);
    if (j->settings->json || !types)
        return cvd_print_json(report, err);
    cvd_print_table(types, columns, NULL);
    for (cJSON *row = types->child; row; row = row->next)
        print_layers(row);
    cJSON_Delete(report);
    return CVD_OK;
}

static cvd_status calibrate(job *j, cvd_error *err)
{
    j->model = j->setup.models[0].model;
    if (check_model(j->model, err))
        return cvd_wrap(err, "model %s", j->model->name);
    CVD_TRY(choose_path(j, err));
    CVD_TRY(read_samples(j, err));
    const cvd_calibration calibration = {
        .graph = j->model->graph,
        .device = j->setup.device,
        .tuner = j->setup.tuner,
        .samples = {(const float *const *)j->samples.inputs, j->samples.rows},
        .error_limit = j->settings->calibrate.error_limit};
    CVD_TRY(cvd_scales_create(&j->scales, calibration.graph, err));
    CVD_TRY(cvd_fit_scales(&calibration, j->scales, err));
    warn_of_overflow(calibration.graph, j->scales->tensors);
    CVD_TRY(cvd_fit_bias_shifts(&calibration, j->scales, err));
    CVD_TRY(cvd_assess_scales(&calibration, j->scales, j->assessments, err));
    CVD_TRY(cvd_scales_write(j->scales, calibration.graph, j->path.data, err));
    cvd_log_info("wrote %s", j->path.data);
    return print_report(j, err);
}

cvd_exit cvd_command_calibrate(const cvd_settings *settings, cvd_error *err)
{
    if (settings->calibrate.samples < 2)
        return cvd_fail_usage(err, "--samples must be at least 2, since one is held out");
    /* A configuration may be the one that serves the model, with the very file that this writes. */
    cvd_model_settings model = settings->models[0];
    model.precision = CVD_FP32;
    model.scales = NULL;
    model.for_calibration = true;
    model.simulate = CVD_NO_SIMULATION;
    cvd_settings plain = *settings;
    plain.models = &model;
    plain.caches.count = 0;

    job j = {.settings = settings};
    cvd_exit outcome = cvd_setup_open(&j.setup, &plain, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(calibrate(&j, err));
    for (int type = 0; type < CVD_QUANT_TYPES; type++)
        free(j.assessments[type].layers);
    cvd_scales_destroy(j.scales);
    cvd_sample_folder_free(&j.samples);
    cvd_text_free(&j.path);
    cvd_setup_close(&j.setup);
    return outcome;
}
