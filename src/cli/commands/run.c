/* convd run: what the predict route does, from files and without a server. */
#include "base/arith.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/models/setup.h"
#include "cli/output.h"
#include "engine/sizes/size_cache.h"
#include "formats/samples/npy.h"
#include "graph/open_axes.h"
#include "server/core/limits.h"
#include "server/kserve/prediction.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const cvd_settings *settings;
    cvd_setup setup;
    const cvd_model *model;
    cvd_prediction *prediction;
    cvd_text *files;  /* by operand */
    cvd_shape *sizes; /* that the files chose, if the model lets them */
    cvd_model *sized; /* the model at those sizes, for which the files are read */
    cvd_instance *instance;
    cvd_text elements[CVD_MAX_PORTS]; /* of each output, for all rows so far */
    cvd_output outputs[CVD_MAX_PORTS];
    bool non_finite;
} job;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of host memory for the results");
}

/* An operand is INPUT=PATH, or a path for the input whose turn it is. */
static const char *split_operand(const cvd_graph *graph, const char *operand, int *input)
{
    for (int i = 0; i < graph->input_count; i++) {
        const size_t length = strlen(graph->inputs[i].name);
        if (strncmp(operand, graph->inputs[i].name, length) == 0 && operand[length] == '=') {
            *input = i;
            return operand + length + 1;
        }
    }
    return operand;
}

static cvd_status read_file(cvd_text *file, const char *path, cvd_error *err)
{
    const char *opened = strcmp(path, "-") == 0 ? "/dev/stdin" : path;
    CVD_TRY(cvd_file_read(file, opened, CVD_MAX_FILES_BYTES + 1, err));
    if (file->length > CVD_MAX_FILES_BYTES)
        return cvd_fail(err, CVD_EINVAL, "the file is over the limit of %d MiB",
                        CVD_MAX_FILES_BYTES >> 20);
    return CVD_OK;
}

/* A pipe can be read only once, so files that are only measured are kept. */
static cvd_status add_files(job *j, bool measures, cvd_error *err)
{
    const cvd_graph *graph = j->model->graph;
    for (size_t i = 0; i < j->settings->operand_count; i++) {
        int input = (int)(i % (size_t)graph->input_count);
        const char *path = split_operand(graph, j->settings->operands[i], &input);
        cvd_text *file = &j->files[i];
        if (!j->sized && read_file(file, path, err))
            return cvd_wrap(err, "%s", path);
        CVD_TRY(cvd_prediction_add_file(j->prediction, input, path, file->data, file->length, err));
        if (!measures)
            cvd_text_free(file);
    }
    return CVD_OK;
}

static cvd_status choose_sizes(job *j, cvd_error *err)
{
    CVD_TRY(add_files(j, true, err));
    if (!(j->sizes = cvd_sizes_of(j->model)))
        return out_of_memory(err);
    memcpy(j->sizes, cvd_prediction_sizes(j->prediction, &(int){0}),
           (size_t)j->model->graph->input_count * sizeof *j->sizes);
    CVD_TRY(cvd_model_specialise(&j->sized, j->model->open, j->sizes, err));
    cvd_prediction_take_shape(j->prediction, j->sized);
    return CVD_OK;
}

static cvd_status read_files(job *j, cvd_error *err)
{
    if (!(j->files = calloc(j->settings->operand_count + 1, sizeof *j->files)))
        return out_of_memory(err);
    CVD_TRY(cvd_prediction_create(&j->prediction, j->model, INT_MAX, j->settings->top, err));
    if (j->model->open)
        CVD_TRY(choose_sizes(j, err));
    CVD_TRY(add_files(j, false, err));
    return cvd_prediction_finish(j->prediction, err);
}

static void wake(void *semaphore)
{
    sem_post(semaphore);
}

static cvd_status run_and_wait(cvd_request *request, cvd_error *err)
{
    sem_t done;
    sem_init(&done, 0, 0);
    const cvd_status status =
        cvd_request_submit(request, &(cvd_submission){.done = wake, .context = &done}, err);
    while (status == CVD_OK && sem_wait(&done) != 0)
        continue; /* interrupted */
    sem_destroy(&done);
    if (status != CVD_OK || !cvd_request_result(request)->error)
        return status;
    *err = *cvd_request_result(request)->error;
    return err->status;
}

static cvd_status join_output(job *j, int index, const cvd_output *part, int first_row, int rows,
                              cvd_error *err)
{
    const cvd_graph *graph = j->model->graph;
    const cvd_port *port = &graph->outputs[index];
    cvd_output *whole = &j->outputs[index];
    if (first_row > 0)
        CVD_TRY(cvd_output_check_sizes(port, whole->counted_size, part->counted_size, err));
    cvd_text_append(&j->elements[index], part->data, cvd_output_bytes(part));
    *whole = cvd_output_describe(graph, port, first_row + rows, part->counted_size);
    whole->data = j->elements[index].data;
    return j->elements[index].failed ? out_of_memory(err) : CVD_OK;
}

static cvd_status run_rows(job *j, int first_row, int rows, cvd_error *err)
{
    cvd_request *request;
    CVD_TRY(cvd_request_create(&request, j->instance, rows, err));
    cvd_prediction_fill(j->prediction, request, first_row, rows);
    cvd_status status = run_and_wait(request, err);
    if (status == CVD_EINVAL && rows == 1)
        cvd_wrap(err, "%s",
                 cvd_prediction_source(j->prediction,
                                       first_row *
                                           cvd_max(j->model->graph->inputs[0].shape.dims[0], 1)));
    for (int i = 0; status == CVD_OK && i < cvd_served_output_count(j->model->graph); i++)
        status = join_output(j, i, &cvd_request_result(request)->outputs[i], first_row, rows, err);
    j->non_finite |= status == CVD_OK && cvd_request_result(request)->non_finite;
    cvd_request_destroy(request);
    return status;
}

/* Only the shape that the files chose is tuned. */
static cvd_status start_listed_shape(job *j, const cvd_instance_options *options, cvd_error *err)
{
    cvd_model **link = &j->setup.models[0].model;
    while (*link != j->model)
        link = &(*link)->next_shape;
    cvd_model *model = *link;
    *link = model->next_shape;
    model->next_shape = NULL;
    return cvd_instance_create(&j->instance, model, &j->setup.device, 1, j->setup.tuner, options,
                               err);
}

/* The size is planned as a server would plan it, and so gives the same bits. */
static cvd_status start_new_size(job *j, const cvd_instance_options *options, cvd_error *err)
{
    cvd_model *model = j->setup.models[0].model;
    j->setup.models[0].model = NULL;
    cvd_instance *first;
    CVD_TRY(cvd_instance_create(&first, model, &j->setup.device, 1, j->setup.tuner, options, err));
    const cvd_status status = cvd_instance_prepare_size(&j->instance, first, j->sizes, 0, err);
    cvd_instance_release(first);
    return status;
}

/* Tuning a batch size costs more than it saves on a few files, so the default is 1 here. */
static cvd_status compute(job *j, cvd_error *err)
{
    cvd_loaded_model *loaded = &j->setup.models[0];
    const int rows = cvd_prediction_header(j->prediction)->rows;
    cvd_instance_options options = loaded->options;
    options.max_batch = j->settings->models[0].max_batch ? options.max_batch : 1;
    options.max_queue = options.max_batch;
    options.workers = 1;
    options.max_batch_delay_ns = 0;
    CVD_TRY((j->sized ? start_new_size : start_listed_shape)(j, &options, err));
    const int most_rows = cvd_instance_describe(j->instance)->options.max_batch;
    for (int row = 0; row < rows; row += most_rows)
        CVD_TRY(run_rows(j, row, (int)cvd_min(most_rows, rows - row), err));
    if (j->non_finite)
        cvd_log_warning("NaN or an infinity in the outputs; %s",
                        cvd_non_finite_hint(options.precision));
    return CVD_OK;
}

static cvd_status save_output(const job *j, int output, cvd_error *err)
{
    cvd_text path = {0};
    cvd_text_printf(&path, "%s/", j->settings->output);
    for (const char *c = j->model->graph->outputs[output].name; *c; c++)
        cvd_text_printf(&path, *c == '/' || *c == '%' ? "%%%02X" : "%c", *c);
    cvd_text_printf(&path, ".npy");
    const cvd_output *tensor = &j->outputs[output];
    cvd_status status = CVD_OK;
    if (path.failed)
        status = out_of_memory(err);
    else if (cvd_npy_write(path.data, &tensor->shape, tensor->type, tensor->data, err))
        status = cvd_wrap(err, "%s", path.data);
    cvd_text_free(&path);
    return status;
}

static cvd_status save_outputs(const job *j, cvd_error *err)
{
    const char *folder = j->settings->output;
    if (mkdir(folder, ACCESSPERMS) != 0 && errno != EEXIST)
        return cvd_fail(err, CVD_EIO, "cannot make the folder %s: %s", folder, strerror(errno));
    for (int i = 0; i < cvd_served_output_count(j->model->graph); i++)
        CVD_TRY(save_output(j, i, err));
    return CVD_OK;
}

static cvd_status print_reply(const job *j, cvd_error *err)
{
    cvd_text reply = {0};
    cvd_prediction_encode(j->prediction, &reply, j->outputs);
    const bool failed = reply.failed;
    if (!failed)
        puts(reply.data);
    cvd_text_free(&reply);
    return failed ? out_of_memory(err) : CVD_OK;
}

static cvd_status print_classes(const job *j, int64_t top, cvd_error *err)
{
    static const cvd_column columns[] = {{"file", "file", CVD_CELL_TEXT, 0},
                                         {"probability", "probability", CVD_CELL_FIXED, 4},
                                         {"index", "class", CVD_CELL_FIXED, 0},
                                         {"label", "label", CVD_CELL_TEXT, 0},
                                         {0}};
    cvd_guess *best = calloc((size_t)top, sizeof *best);
    cJSON *rows = cJSON_CreateArray();
    bool ok = best != NULL;
    for (int64_t image = 0; ok && image < cvd_prediction_images(j->prediction); image++) {
        ok = cvd_prediction_guess(j->prediction, &j->outputs[0], image, best);
        for (int64_t i = 0; ok && i < top; i++) {
            cJSON *row = cvd_put_row(rows);
            cvd_put_text(row, "file", cvd_prediction_source(j->prediction, image));
            cvd_put_measure(row, "probability", best[i].probability);
            cvd_put_count(row, "index", (uint64_t)best[i].index);
            if (best[i].label)
                cvd_put_text(row, "label", best[i].label);
        }
    }
    free(best);
    if (ok)
        return cvd_print_rows(rows, false, columns, err);
    cJSON_Delete(rows);
    return out_of_memory(err);
}

static cvd_status print_summary(const job *j, cvd_error *err)
{
    static const cvd_column columns[] = {
        {"output", "output", CVD_CELL_TEXT, 0}, {"shape", "shape", CVD_CELL_TEXT, 0},
        {"min", "min", CVD_CELL_EXPONENT, 3},   {"mean", "mean", CVD_CELL_EXPONENT, 3},
        {"max", "max", CVD_CELL_EXPONENT, 3},   {0}};
    cJSON *rows = cJSON_CreateArray();
    for (int output = 0; output < cvd_served_output_count(j->model->graph); output++) {
        const cvd_output *tensor = &j->outputs[output];
        double least = NAN, most = NAN, total = 0;
        for (int64_t i = 0; i < tensor->count; i++) {
            const double value = cvd_dense_float(tensor->data, tensor->type, i);
            least = fmin(least, value);
            most = fmax(most, value);
            total += value;
        }
        cJSON *row = cvd_put_row(rows);
        cvd_put_text(row, "output", j->model->graph->outputs[output].name);
        cvd_put_text(row, "shape", cvd_shape_format(&tensor->shape).text);
        cvd_put_measure(row, "min", least);
        cvd_put_measure(row, "mean", total / (double)tensor->count);
        cvd_put_measure(row, "max", most);
    }
    return cvd_print_rows(rows, false, columns, err);
}

static cvd_status run(job *j, cvd_error *err)
{
    j->model = j->setup.models[0].model;
    CVD_TRY(read_files(j, err)); /* first, so that a bad file costs no tuning */
    j->model = cvd_prediction_header(j->prediction)->model;
    if (cvd_prediction_has_pixels(j->prediction))
        cvd_warn_of_default_preprocessing(j->model);
    CVD_TRY(compute(j, err));
    if (j->settings->output)
        CVD_TRY(save_outputs(j, err));
    if (j->settings->json)
        return print_reply(j, err);
    const int64_t top = cvd_prediction_header(j->prediction)->outputs[0].classes;
    return top > 0 ? print_classes(j, top, err) : print_summary(j, err);
}

cvd_exit cvd_command_run(const cvd_settings *settings, cvd_error *err)
{
    job j = {.settings = settings};
    cvd_exit outcome = cvd_setup_open(&j.setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(run(&j, err));
    for (size_t i = 0; i < CVD_COUNT(j.elements); i++)
        cvd_text_free(&j.elements[i]);
    for (size_t i = 0; j.files && i < settings->operand_count; i++)
        cvd_text_free(&j.files[i]);
    free(j.files);
    free(j.sizes);
    cvd_prediction_destroy(j.prediction);
    cvd_model_destroy(j.sized);
    cvd_instance_release(j.instance);
    cvd_setup_close(&j.setup);
    return outcome;
}
