#include "formats/load.h"

#include "base/file.h"
#include "formats/input_shape.h"
#include "formats/labels.h"
#include "formats/layer_list/layer_list.h"
#include "formats/open_model.h"
#include "formats/text_file.h"
#include "graph/open_axes.h"

#include <stdlib.h>
#include <string.h>

/* What a load holds until it ends. */
typedef struct {
    cvd_onnx_source *onnx; /* borrowed; NULL for a layer list */
    cvd_text text;
    cvd_layer_list list;
    char *weights_path, *labels_path;
    uint64_t version; /* changes if a layer list or its weights do */
} loading;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of memory for the model");
}

/* An option is relative to the working folder, and a key to the file that holds it. */
static cvd_status choose_path(char **out, const char *option, const char *key,
                              const char *model_path, cvd_error *err)
{
    if (!option && !key)
        return CVD_OK;
    *out = option ? strdup(option) : cvd_path_beside(model_path, key);
    return *out ? CVD_OK : out_of_memory(err);
}

static cvd_status set_name(cvd_model *model, const char *name, const char *path, cvd_error *err)
{
    model->name = name ? strdup(name) : cvd_path_stem(path);
    if (!model->name)
        return out_of_memory(err);
    if (cvd_check_name(model->name, err))
        return cvd_wrap(err, "model name");
    if (strchr(model->name, '/') || !strcmp(model->name, ".") || !strcmp(model->name, ".."))
        return cvd_fail(err, CVD_EINVAL,
                        "model name \"%s\" must be one part of a URL: no \"/\", and not just dots",
                        model->name);
    return CVD_OK;
}

static cvd_status load_onnx(cvd_model *model, loading *held, const char *path,
                            const cvd_load_options *options, cvd_error *err)
{
    CVD_TRY(set_name(model, options->name, path, err));
    CVD_TRY(cvd_onnx_build(&model->graph, held->onnx, options, err));
    if (options->labels_path)
        CVD_TRY(cvd_labels_load(model, options->labels_path, err));
    return cvd_graph_optimise(model->graph, err);
}

static cvd_status load_into(cvd_model *model, loading *held, const char *path,
                            const cvd_load_options *options, cvd_error *err)
{
    const cvd_layer_list *list = &held->list;
    if (held->onnx)
        return load_onnx(model, held, path, options, err);
    const uint64_t list_version = cvd_file_version(path);
    CVD_TRY(cvd_text_file_read(&held->text, path, "a layer list", err));
    CVD_TRY(cvd_layer_list_parse(&held->list, held->text.data, options, err));
    CVD_TRY(set_name(model, options->name ? options->name : list->name, path, err));
    CVD_TRY(choose_path(&held->weights_path, options->weights_path, list->weights, path, err));
    CVD_TRY(choose_path(&held->labels_path, options->labels_path, list->labels, path, err));
    held->version = list_version + (held->weights_path ? cvd_file_version(held->weights_path) : 0);
    CVD_TRY(cvd_layer_list_build(&model->graph, list, held->weights_path, err));
    if (cvd_file_version(path) != list_version) /* the weights may be the new list's */
        return cvd_file_changed(err);
    if (held->labels_path)
        CVD_TRY(cvd_labels_load(model, held->labels_path, err));
    return cvd_graph_optimise(model->graph, err);
}

/* The caller destroys *out, after a failure too. Each shape reads a layer list again, and must
 * find the *version that the one before it left. */
static cvd_status load_shape(cvd_model **out, uint64_t *version, cvd_onnx_source *onnx,
                             const char *path, const cvd_load_options *options, cvd_error *err)
{
    cvd_model *model = *out = calloc(1, sizeof *model);
    loading held = {.onnx = onnx};
    cvd_status status = model ? load_into(model, &held, path, options, err) : out_of_memory(err);
    if (status == CVD_OK && *version && *version != held.version)
        status = cvd_file_changed(err);
    *version = held.version;
    if (status == CVD_OK)
        status = cvd_preprocessing_apply(model->graph, &options->preprocessing, err);
    free(held.labels_path);
    free(held.weights_path);
    cvd_layer_list_free(&held.list);
    cvd_text_free(&held.text);
    return status;
}

static cvd_status name_shape(cvd_model *model, cvd_error *err)
{
    cvd_text name = {0};
    cvd_shape *sizes = cvd_sizes_of(model);
    if (sizes)
        cvd_sizes_name(model, sizes, &name);
    free(sizes);
    free(model->shape_name);
    model->shape_name = name.data;
    return name.failed || !name.data ? out_of_memory(err) : CVD_OK;
}

static cvd_status check_alike(const cvd_graph *first, const cvd_graph *other, cvd_error *err)
{
    if (first->input_count != other->input_count || first->output_count != other->output_count)
        return cvd_file_changed(err);
    for (int i = 0; i < first->input_count + first->output_count; i++) {
        const bool is_input = i < first->input_count;
        const cvd_port *a = is_input ? &first->inputs[i] : &first->outputs[i - first->input_count];
        const cvd_port *b = is_input ? &other->inputs[i] : &other->outputs[i - first->input_count];
        if (a->shape.rank != b->shape.rank || (is_input && a->shape.dims[0] != b->shape.dims[0])) {
            cvd_error_set(err, CVD_EINVAL,
                          "--input-shape makes %s both %s and %s, which cannot share a model: "
                          "the batch and the number of axes must stay the same",
                          a->name, cvd_shape_format(&a->shape).text,
                          cvd_shape_format(&b->shape).text);
            return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
        }
    }
    return CVD_OK;
}

/* Takes the model. One whose shape is in the list already is dropped. */
static void append_shape(cvd_model **list, cvd_model *model)
{
    while (*list && strcmp((*list)->shape_name, model->shape_name) != 0)
        list = &(*list)->next_shape;
    if (*list)
        cvd_model_destroy(model);
    else
        *list = model;
}

/* The caller destroys *list, after a failure too. */
static cvd_status load_shapes(cvd_model **list, cvd_onnx_source *onnx, const char *path,
                              const cvd_load_options *options, const char **room, cvd_error *err)
{
    const char *const *texts = options->input_shapes;
    size_t sets;
    uint64_t version = 0;
    CVD_TRY(cvd_input_shape_count_sets(texts, options->input_shape_count, &sets, err));
    if (sets == 1)
        return load_shape(list, &version, onnx, path, options, err);
    cvd_load_options one = *options;
    one.input_shapes = room;
    one.keeps_fixed_batch = true; /* The rows might prove independent at only some of the shapes. */
    for (size_t set = 0; set < sets; set++) {
        one.input_shape_count =
            cvd_input_shape_pick_set(texts, options->input_shape_count, set, room);
        cvd_model *model;
        if (load_shape(&model, &version, onnx, path, &one, err) || name_shape(model, err) ||
            (*list && check_alike((*list)->graph, model->graph, err))) {
            cvd_model_destroy(model);
            return cvd_wrap(err, "shape %zu of %zu", set + 1, sets);
        }
        append_shape(list, model);
    }
    if (*list && !(*list)->next_shape) {
        free((*list)->shape_name);
        (*list)->shape_name = NULL;
    }
    return CVD_OK;
}

/* What all the shapes of a load share. */
typedef struct {
    cvd_onnx_source *onnx;
    cvd_opening opening;
    const char **room;
} shared_parts;

static cvd_status load_all(cvd_model **list, shared_parts *shared, const char *path,
                           cvd_load_options options, cvd_error *err)
{
    if (cvd_onnx_is_model(path)) {
        if (options.weights_path)
            return cvd_fail(err, CVD_EINVAL,
                            "an ONNX model has its own weights, so leave --weights out");
        CVD_TRY(cvd_onnx_open(&shared->onnx, path, err));
        CVD_TRY(cvd_opening_begin(&shared->opening, shared->onnx, &options, err));
    }
    if (!(shared->room = calloc(options.input_shape_count + 1, sizeof *shared->room)))
        return out_of_memory(err);
    CVD_TRY(load_shapes(list, shared->onnx, path, &options, shared->room, err));
    CVD_TRY(cvd_opening_finish(&shared->opening, *list, &shared->onnx, options.config, err));
    for (cvd_model *model = *list; model && model->open; model = model->next_shape)
        CVD_TRY(name_shape(model, err));
    return CVD_OK;
}

cvd_status cvd_model_load(cvd_model **out, const char *path, const cvd_load_options *options,
                          cvd_error *err)
{
    shared_parts *shared = calloc(1, sizeof *shared);
    if (!shared)
        return out_of_memory(err);
    cvd_model *model = NULL;
    const cvd_status status =
        load_all(&model, shared, path, options ? *options : (cvd_load_options){0}, err);
    cvd_opening_free(&shared->opening);
    cvd_onnx_close(shared->onnx);
    free(shared->room);
    free(shared);
    if (status != CVD_OK) {
        cvd_model_destroy(model);
        cvd_wrap(err, "%s", path);
        return status;
    }
    *out = model;
    return CVD_OK;
}
