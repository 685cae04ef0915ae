#include "server/kserve/prediction.h"

#include "base/arith.h"
#include "base/escape.h"
#include "base/log.h"
#include "formats/json_document.h"
#include "formats/samples/sample.h"
#include "graph/open_axes.h"
#include "server/kserve/number.h"
#include "server/kserve/response_writer.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_TOP = 5, LONG_LIST = 1000 /* classes, which take a while to write */ };

typedef struct {
    int input;
    char *name;
    cvd_sample sample;
} file;

struct cvd_prediction {
    const cvd_model *first_shape, *model;
    int max_rows;
    int64_t top;
    file *files; /* in the order given */
    size_t file_count;
    cvd_shape *sizes; /* while files are only measured; otherwise NULL */
    cvd_call_header header;
    int64_t items[]; /* so far, by input */
};

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of host memory");
}

cvd_status cvd_prediction_create(cvd_prediction **out, const cvd_model *model, int max_rows,
                                 int64_t top, cvd_error *err)
{
    cvd_prediction *p = calloc(1, sizeof *p + (size_t)model->graph->input_count * sizeof(int64_t));
    if (!p)
        return out_of_memory(err);
    p->first_shape = p->model = model;
    p->max_rows = model->graph->file_batch ? model->graph->file_batch : max_rows;
    p->top = top;
    *out = p;
    return !model->open || (p->sizes = cvd_sizes_of(model)) ? CVD_OK : out_of_memory(err);
}

void cvd_prediction_destroy(cvd_prediction *prediction)
{
    if (!prediction)
        return;
    for (size_t i = 0; i < prediction->file_count; i++) {
        cvd_sample_free(&prediction->files[i].sample);
        free(prediction->files[i].name);
    }
    free(prediction->sizes);
    free(prediction->files);
    cvd_call_header_free(&prediction->header);
    free(prediction);
}

void cvd_prediction_set_checkpoint(cvd_prediction *prediction, cvd_checkpoint checkpoint)
{
    prediction->header.checkpoint = checkpoint;
}

/* A row is one item of a batched input, and all the items of a fixed one. */
static int64_t items_per_row(const cvd_port *input)
{
    return cvd_max(input->shape.dims[0], 1);
}

static void choose_shape(cvd_prediction *p, int input, const void *bytes, size_t length)
{
    bool settled[CVD_MAX_PORTS] = {false};
    for (int i = 0; i < p->model->graph->input_count; i++)
        settled[i] = p->items[i] > 0;
    p->model = cvd_sample_choose_shape(p->first_shape, p->model, settled, input, bytes, length);
}

/* An array is not resized, so its sender needs to know what else would have done. */
static cvd_status refuse_file(const cvd_prediction *p, const file *f, cvd_error *err)
{
    cvd_text shapes = {0};
    if (!p->model->open)
        cvd_model_list_shapes(p->first_shape, &shapes);
    const cvd_error cause = *err;
    if (shapes.data && f->sample.format && strcmp(f->sample.format, "npy") == 0)
        cvd_error_set(err, cause.status, "%s; the model takes %s, in one shape at a time",
                      cause.text, shapes.data);
    cvd_text_free(&shapes);
    if (p->model->graph->input_count > 1)
        cvd_wrap(err, "input \"%s\"", p->model->graph->inputs[f->input].name);
    return *f->name ? cvd_wrap(err, "%s", f->name) : err->status;
}

/* An input's first file chooses its size. Later photographs are fitted to that. */
static cvd_status measure_file(cvd_prediction *p, int input, const char *name, const void *bytes,
                               size_t length, cvd_error *err)
{
    cvd_shape size;
    int64_t items;
    if (cvd_sample_own_size(&size, &items, p->model->open, input, bytes, length, err))
        return *name ? cvd_wrap(err, "%s", name) : err->status;
    if (p->items[input] == 0)
        p->sizes[input] = size;
    p->items[input] = cvd_min(p->items[input] + cvd_min(items, INT_MAX), INT_MAX);
    return CVD_OK;
}

const cvd_shape *cvd_prediction_sizes(const cvd_prediction *p, int *rows)
{
    *rows = p->model->graph->batched ? (int)cvd_max(cvd_min(p->items[0], p->max_rows), 1) : 1;
    return p->sizes;
}

void cvd_prediction_take_shape(cvd_prediction *p, const cvd_model *model)
{
    free(p->sizes);
    p->sizes = NULL;
    p->first_shape = p->model = model;
    memset(p->items, 0, (size_t)model->graph->input_count * sizeof *p->items);
}

cvd_status cvd_prediction_add_file(cvd_prediction *p, int input, const char *name,
                                   const void *bytes, size_t length, cvd_error *err)
{
    if (p->sizes)
        return measure_file(p, input, name, bytes, length, err);
    CVD_TRY(cvd_checkpoint_pass(p->header.checkpoint, err));
    if (!p->model->open)
        choose_shape(p, input, bytes, length);
    const cvd_graph *graph = p->model->graph;
    const int64_t most_items = p->max_rows * items_per_row(&graph->inputs[input]);
    if (p->items[input] == most_items)
        return cvd_fail(err, CVD_EINVAL, "input \"%s\" takes a batch of at most %" PRId64 "%s",
                        graph->inputs[input].name, most_items,
                        graph->batched && !graph->file_batch ? " (--max-batch)"
                                                             : ", as the model's shapes are fixed");
    file *grown = reallocarray(p->files, p->file_count + 1, sizeof *grown);
    if (!grown)
        return out_of_memory(err);
    p->files = grown;
    file *added = &grown[p->file_count++];
    *added = (file){.input = input, .name = strdup(name)};
    if (!added->name)
        return out_of_memory(err);
    if (cvd_sample_read(&added->sample, graph, input, most_items - p->items[input], bytes, length,
                        err))
        return refuse_file(p, added, err);
    p->items[input] += added->sample.items;
    return CVD_OK;
}

static cvd_status refuse_missing(const cvd_port *input, cvd_error *err)
{
    if (cvd_port_frame(input, &(cvd_frame){0}))
        return cvd_fail(err, CVD_EINVAL, "there is no file for input \"%s\"", input->name);
    return cvd_fail(err, CVD_EINVAL,
                    "there is no file for input \"%s\", which is no picture; give it a .npy file "
                    "of %s with shape %s, under that name",
                    input->name, cvd_type_of(input->type)->name,
                    cvd_shape_format(cvd_port_shape(input)).text);
}

cvd_status cvd_prediction_finish(cvd_prediction *p, cvd_error *err)
{
    const cvd_graph *graph = p->model->graph;
    const int64_t rows = cvd_max(cvd_ceil_div(p->items[0], items_per_row(&graph->inputs[0])), 1);
    for (int i = 0; i < graph->input_count; i++) {
        const cvd_port *input = &graph->inputs[i];
        if (p->items[i] == 0)
            return refuse_missing(input, err);
        if (p->items[i] != rows * items_per_row(input))
            return cvd_fail(err, CVD_EINVAL,
                            "input \"%s\" has a batch of %" PRId64 ", expected %" PRId64,
                            input->name, p->items[i], rows * items_per_row(input));
    }
    p->header.outputs = calloc((size_t)cvd_served_output_count(graph), sizeof *p->header.outputs);
    if (!p->header.outputs)
        return out_of_memory(err);
    if (p->top == CVD_DEFAULT_TOP)
        p->top = cvd_is_classifier(p->model) ? USUAL_TOP : 0;
    p->top = cvd_min(p->top, cvd_class_count(graph));
    p->header.model = p->model;
    p->header.rows = (int)rows;
    p->header.output_count = cvd_served_output_count(graph);
    for (int i = 0; i < cvd_served_output_count(graph); i++)
        p->header.outputs[i] = (cvd_wanted_output){.port = i, .classes = p->top};
    return CVD_OK;
}

const cvd_call_header *cvd_prediction_header(const cvd_prediction *prediction)
{
    return &prediction->header;
}

const char *cvd_prediction_source(const cvd_prediction *prediction, int64_t image)
{
    const file *f = prediction->files;
    while (f->input != 0 || (image -= f->sample.items) >= 0)
        f++;
    return f->name;
}

int64_t cvd_prediction_images(const cvd_prediction *prediction)
{
    return prediction->items[0];
}

bool cvd_prediction_has_pixels(const cvd_prediction *prediction)
{
    for (size_t i = 0; i < prediction->file_count; i++)
        if (prediction->files[i].sample.normalised)
            return true;
    return false;
}

void cvd_prediction_fill(cvd_prediction *p, cvd_request *request, int first_row, int rows)
{
    int64_t next[CVD_MAX_PORTS] = {0}; /* where each input's next file starts, in elements */
    for (file *f = p->files; f < p->files + p->file_count; f++) {
        const cvd_port *input = &p->model->graph->inputs[f->input];
        const int64_t row_elements = cvd_shape_elements(&input->shape);
        const int64_t start = next[f->input], wanted = first_row * row_elements;
        next[f->input] += f->sample.items * (row_elements / items_per_row(input));
        const int64_t from = cvd_max(start, wanted);
        const int64_t to = cvd_min(next[f->input], wanted + rows * row_elements);
        const size_t width = cvd_type_bytes(cvd_sample_type(input));
        cvd_request_set_input(request, f->input, cvd_sample_type(input), false);
        if (from < to)
            cvd_request_write(request, f->input, (size_t)(from - wanted) * width,
                              (const char *)cvd_sample_data(&f->sample) +
                                  (size_t)(from - start) * width,
                              (size_t)(to - from) * width);
        if (first_row + rows == p->header.rows)
            cvd_sample_free(&f->sample);
    }
}

bool cvd_prediction_guess(const cvd_prediction *p, const cvd_output *scores, int64_t image,
                          cvd_guess *best)
{
    const int64_t classes = cvd_class_count(p->model->graph);
    float *room = NULL;
    if (scores->type != CVD_TYPE_FLOAT && !(room = calloc((size_t)classes, sizeof *room)))
        return false;
    const bool ok = cvd_guess_classes(
        p->model, cvd_output_floats(scores, image * classes, classes, room), best, p->top);
    free(room);
    return ok;
}

static void put_guesses(cvd_text *out, const cvd_guess *best, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        cvd_text_printf(out, "%s{\"label\":", i ? "," : "");
        if (best[i].label)
            cvd_json_append_string(out, best[i].label);
        else
            cvd_text_printf(out, "\"%" PRId64 "\"", best[i].index);
        cvd_text_printf(out, ",\"probability\":");
        cvd_number_append(out, best[i].probability);
        cvd_text_printf(out, ",\"index\":%" PRId64 ",\"score\":", best[i].index);
        cvd_number_append(out, best[i].score);
        cvd_text_printf(out, "}");
    }
}

static void put_predictions(cvd_text *out, const cvd_prediction *p, const cvd_output *scores)
{
    cvd_guess *best = calloc((size_t)p->top, sizeof *best);
    cvd_text_printf(out, ",\"predictions\":[");
    for (int64_t image = 0; image < p->items[0] && !out->failed; image++) {
        cvd_text_printf(out, image ? ",[" : "[");
        cvd_error unused;
        const bool wanted =
            p->top <= LONG_LIST || !cvd_checkpoint_pass(p->header.checkpoint, &unused);
        if (wanted && best && cvd_prediction_guess(p, scores, image, best))
            put_guesses(out, best, p->top);
        else
            out->failed = true;
        cvd_text_printf(out, "]");
    }
    cvd_text_printf(out, "]");
    free(best);
}

static void add_fitting(cJSON *report, const cvd_sample *sample, const cvd_preprocessing *rule)
{
    const cvd_fitting *fitting = &sample->fitting;
    cvd_put_integers(report, "size", (int64_t[]){sample->width, sample->height}, 2);
    cJSON_AddNumberToObject(report, "orientation", sample->orientation);
    cJSON_AddStringToObject(report, "resize", cvd_resize_names[rule->resize]);
    if (rule->resize == CVD_RESIZE_CROP)
        cvd_put_digits(report, "crop_fraction", "%.9g", rule->crop_fraction);
    if (rule->resize == CVD_RESIZE_PAD) {
        cJSON_AddNumberToObject(report, "pad_value", rule->pad_value);
        cJSON_AddStringToObject(report, "pad_align", cvd_pad_align_names[rule->pad_align]);
    }
    cJSON_AddStringToObject(report, "interpolation", cvd_interpolation_names[rule->interpolation]);
    cvd_put_integers(report, "resized", (int64_t[]){fitting->width, fitting->height}, 2);
    cvd_put_integers(report, "offset", (int64_t[]){fitting->left, fitting->top}, 2);
}

/* Tells the caller what was done to a file on its way into the network. */
static void report_preprocessing(cJSON *report, const file *f, const cvd_port *input)
{
    const cvd_preprocessing *rule = &input->preprocessing;
    const cvd_sample *sample = &f->sample;
    cJSON_AddStringToObject(report, "input", input->name);
    if (*f->name)
        cJSON_AddStringToObject(report, "file", f->name);
    cJSON_AddStringToObject(report, "format", sample->format);
    cvd_put_exact_count(report, "rows", (uint64_t)sample->items);
    const char *settings = !sample->normalised ? "none" : rule->given ? "model" : "default";
    cJSON_AddStringToObject(report, "settings", settings);
    if (sample->fitted)
        add_fitting(report, sample, rule);
    cvd_frame frame;
    if (!sample->normalised || !cvd_port_frame(input, &frame))
        return;
    cJSON_AddStringToObject(report, "channel_order",
                            frame.channels == 1 ? "grey" : cvd_channel_order_names[rule->order]);
    cvd_put_digits(report, "scale", "%.9g", rule->scale);
    cJSON *mean = cJSON_AddArrayToObject(report, "mean"),
          *std = cJSON_AddArrayToObject(report, "std");
    for (int c = 0; c < frame.channels; c++) {
        cvd_put_digits(mean, NULL, "%.9g", rule->mean[c]);
        cvd_put_digits(std, NULL, "%.9g", rule->std[c]);
    }
}

/* The classes stream as tensor data does, since a caller may ask for millions of them. */
void cvd_prediction_encode(const cvd_prediction *p, cvd_text *out, const cvd_output *outputs)
{
    cvd_encode_reply_start(out, &(cvd_served_model){p->model->name, p->model->version});
    if (p->top > 0)
        put_predictions(out, p, &outputs[0]);
    else
        cvd_encode_outputs(out, &(cvd_text){0}, p->model, &p->header, outputs);
    cJSON *reports = cJSON_CreateArray();
    for (const file *f = p->files; f < p->files + p->file_count; f++)
        report_preprocessing(cvd_put_row(reports), f, &p->model->graph->inputs[f->input]);
    cvd_text_printf(out, ",\"preprocessing\":");
    cvd_json_write(out, reports);
    cvd_text_printf(out, "}");
}

void cvd_warn_of_default_preprocessing(const cvd_model *model)
{
    for (int i = 0; i < model->graph->input_count; i++) {
        const cvd_port *input = &model->graph->inputs[i];
        cvd_frame frame;
        if (!cvd_port_frame(input, &frame))
            continue;
        const cvd_preprocessing *rule = &input->preprocessing;
        if (rule->scale > 0 && rule->mean[0] > 2 * rule->scale * UINT8_MAX)
            cvd_log_warning("model %s: the mean of input %s is %g, but its pixels are scaled to at "
                            "most %g first; a mean in pixel values needs --scale 1",
                            model->name, input->name, rule->mean[0], rule->scale * UINT8_MAX);
        cvd_error refusal;
        if (cvd_port_check_pixels(input, &refusal))
            cvd_log_warning("model %s: input %s: %s", model->name, input->name, refusal.text);
        else if (rule->range == CVD_RANGE_DEFAULT && input->type != CVD_TYPE_UINT8)
            cvd_log_warning("model %s: a photograph for input %s gets only the default "
                            "preprocessing of its pixels, from 0 to 1; give what it was trained "
                            "with by --preprocess, or by --scale, --mean and --std",
                            model->name, input->name);
    }
}
