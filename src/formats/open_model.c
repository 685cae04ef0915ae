#include "formats/open_model.h"

#include "base/arith.h"
#include "formats/input_shape.h"
#include "formats/size_limits.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Rows that are larger than this are whole samples, for which --max-batch is the limit. */
enum { MOST_LIST_ROW_ELEMENTS = 1 << 12 };

typedef struct {
    pthread_mutex_t lock; /* over the source */
    cvd_onnx_source *source;
} shared_source;

static cvd_status import(void *context, const cvd_shape *sizes, bool defers_filters,
                         cvd_graph **out, cvd_error *err)
{
    shared_source *shared = context;
    pthread_mutex_lock(&shared->lock);
    const cvd_status status = cvd_onnx_build_sized(out, shared->source, sizes, defers_filters, err);
    pthread_mutex_unlock(&shared->lock);
    return status == CVD_OK ? cvd_graph_optimise(*out, err) : status;
}

static void close_source(void *context)
{
    shared_source *shared = context;
    cvd_onnx_close(shared->source);
    pthread_mutex_destroy(&shared->lock);
    free(shared);
}

/* Whether a configuration without a batch leaves the input's first axis open. */
static bool config_opens_rows(const cvd_triton_config *config, const char *name,
                              const cvd_shape *declared)
{
    const cvd_triton_tensor *stated = cvd_triton_sized_input(config, name);
    return stated && config->max_batch == 0 && stated->file_dims.rank == declared->rank &&
           stated->file_dims.dims[0] == -1 && declared->dims[0] == CVD_BATCH;
}

static cvd_status read_limit(cvd_opening *opening, const char *text, cvd_error *err)
{
    cvd_onnx_inputs *inputs = &opening->declared;
    int input;
    cvd_shape sizes;
    CVD_TRY(cvd_input_shape_parse(text, inputs->names, inputs->count, &input, &sizes, err));
    cvd_shape *declared = &inputs->shapes[input], *limit = &opening->limits[input];
    if (limit->rank > 0)
        return cvd_fail(err, CVD_EINVAL, "input %s has a limit already", inputs->names[input]);
    if (declared->rank == CVD_UNKNOWN_RANK) {
        *declared = (cvd_shape){sizes.rank + 1, {CVD_BATCH}};
        for (int axis = 1; axis < declared->rank; axis++)
            declared->dims[axis] = CVD_OPEN_SIZE;
    }
    const int skipped = declared->rank - sizes.rank;
    if (skipped != 0 && skipped != 1)
        return cvd_fail(err, CVD_EINVAL, "the input has %d axes, so give the %d after the batch",
                        declared->rank, declared->rank - 1);
    *limit = *declared;
    for (int axis = skipped; axis < limit->rank; axis++) {
        const int64_t size = limit->dims[axis] = sizes.dims[axis - skipped];
        if (declared->dims[axis] >= 0 && declared->dims[axis] != size)
            return cvd_fail(err, CVD_EINVAL, "axis %d is already fixed at %" PRId64, axis,
                            declared->dims[axis]);
        if (size < 1 || size > INT32_MAX)
            return cvd_fail(err, CVD_EINVAL, "every size must be 1 to %d", INT32_MAX);
    }
    return CVD_OK;
}

/* Common sizes are tuned ahead where they lie under the limit, and otherwise the limit itself. */
static bool choose_usual(const cvd_opening *opening, cvd_onnx_source *source,
                         cvd_onnx_inputs *usual)
{
    *usual = opening->declared;
    const bool found = cvd_onnx_find_sizes(usual, source);
    bool within = found, all_stated = true;
    for (int i = 0; i < usual->count; i++) {
        const cvd_shape *limit = &opening->limits[i];
        all_stated &= limit->rank > 0 || !opening->declared.lacks_sizes[i];
        for (int axis = 1; axis < limit->rank; axis++)
            within &= usual->shapes[i].dims[axis] <= limit->dims[axis];
    }
    for (int i = 0; !within && i < usual->count; i++) {
        if (opening->limits[i].rank == 0)
            continue;
        usual->shapes[i] = opening->limits[i];
        usual->shapes[i].dims[0] = opening->declared.shapes[i].dims[0];
    }
    return found || all_stated;
}

static cvd_status offer_usual(cvd_opening *opening, cvd_onnx_source *source,
                              cvd_load_options *options, cvd_error *err)
{
    cvd_onnx_inputs *usual = malloc(sizeof *usual);
    bool failed = !usual;
    const bool found = usual && choose_usual(opening, source, usual);
    for (int i = 0; found && i < usual->count; i++) {
        const cvd_shape *shape = &usual->shapes[i];
        cvd_text *text = &opening->usual[i];
        if (!opening->declared.lacks_sizes[i])
            continue;
        cvd_text_printf(text, "%s=", usual->names[i]);
        for (int first = shape->dims[0] == CVD_BATCH, axis = first; axis < shape->rank; axis++)
            cvd_text_printf(text, "%s%" PRId64, axis > first ? "x" : "", shape->dims[axis]);
        failed |= text->failed;
        opening->usual_texts[options->input_shape_count++] = text->data;
        options->input_shapes = opening->usual_texts;
    }
    free(usual);
    return failed ? cvd_graph_out_of_memory(err) : CVD_OK;
}

cvd_status cvd_opening_begin(cvd_opening *out, cvd_onnx_source *source, cvd_load_options *options,
                             cvd_error *err)
{
    const cvd_onnx_inputs *inputs = &out->declared;
    if (!options->opens_sizes || (options->input_shape_count && !options->max_input_shape_count) ||
        !cvd_onnx_list_inputs(&out->declared, source,
                              &(cvd_load_options){.config = options->config}))
        return CVD_OK;
    bool lacks_sizes = false;
    for (int i = 0; i < inputs->count; i++) {
        lacks_sizes |= inputs->lacks_sizes[i];
        out->is_open |= inputs->lacks_sizes[i] || inputs->shapes[i].dims[0] == CVD_BATCH;
    }
    /* The option may be meant for a repository's other models, so a fixed one passes it over. */
    for (size_t i = 0; out->is_open && i < options->max_input_shape_count; i++) {
        if (read_limit(out, options->max_input_shapes[i], err) == CVD_OK)
            continue;
        if (lacks_sizes)
            return cvd_wrap(err, "--max-input-shape %s", options->max_input_shapes[i]);
        memset(out->limits, 0, sizeof out->limits);
    }
    return lacks_sizes && !options->input_shape_count ? offer_usual(out, source, options, err)
                                                      : CVD_OK;
}

void cvd_opening_free(cvd_opening *opening)
{
    for (int i = 0; i < CVD_MAX_PORTS; i++)
        cvd_text_free(&opening->usual[i]);
}

static cvd_open_input describe_input(const cvd_opening *opening, const cvd_graph *graph, int index,
                                     const cvd_triton_config *config)
{
    const cvd_shape *declared = &opening->declared.shapes[index];
    const cvd_shape *sized = &graph->inputs[index].shape;
    cvd_open_input input = {.limit = opening->limits[index]};
    for (int axis = 1; axis < sized->rank; axis++)
        if (declared->rank == CVD_UNKNOWN_RANK || declared->dims[axis] == CVD_OPEN_SIZE)
            input.axes |= 1U << axis;
    input.growing = input.axes & ~(1U << cvd_onnx_channel_axis(declared, sized));
    const bool is_list =
        !graph->batched || input.axes || cvd_shape_elements(sized) <= MOST_LIST_ROW_ELEMENTS;
    const bool limits_rows = input.limit.rank > 0 && input.limit.dims[0] != declared->dims[0];
    if (limits_rows || (is_list && config_opens_rows(config, graph->inputs[index].name, declared)))
        input.axes |= 1;
    if (input.limit.rank > 0 && !limits_rows)
        input.limit.dims[0] = sized->dims[0];
    if (!input.axes)
        input.limit.rank = 0;
    return input;
}

static cvd_status adopt_source(cvd_open_axes *open, cvd_onnx_source **source, cvd_error *err)
{
    shared_source *shared = malloc(sizeof *shared);
    if (!shared)
        return cvd_graph_out_of_memory(err);
    pthread_mutex_init(&shared->lock, NULL);
    shared->source = *source;
    *source = NULL;
    open->source = shared;
    open->import = import;
    open->close = close_source;
    return CVD_OK;
}

static cvd_status check_listed(const cvd_model *model, cvd_error *err)
{
    for (int i = 0; i < model->graph->input_count; i++)
        if (model->open->inputs[i].limit.rank > 0 &&
            cvd_open_axes_check(model->open, i, &model->graph->inputs[i].shape, err))
            return cvd_wrap(err, "--input-shape of %s", model->graph->inputs[i].name);
    return CVD_OK;
}

cvd_status cvd_opening_finish(const cvd_opening *opening, cvd_model *model,
                              cvd_onnx_source **source, const cvd_triton_config *config,
                              cvd_error *err)
{
    const cvd_graph *graph = model->graph;
    if (!opening->is_open)
        return CVD_OK;
    cvd_open_axes *open = model->open = calloc(1, sizeof *open);
    if (!open || !(open->inputs = calloc((size_t)graph->input_count, sizeof *open->inputs)))
        return cvd_graph_out_of_memory(err);
    open->first = model;
    unsigned axes = 0, growing = 0;
    for (int i = 0; i < graph->input_count; i++) {
        open->inputs[i] = describe_input(opening, graph, i, config);
        axes |= open->inputs[i].axes;
        growing |= open->inputs[i].growing;
    }
    if (!axes) {
        cvd_open_axes_destroy(open);
        model->open = NULL;
        return CVD_OK;
    }
    for (int i = 0; !growing && i < graph->input_count; i++)
        open->inputs[i].growing = open->inputs[i].axes & 1;
    CVD_TRY(adopt_source(open, source, err));
    CVD_TRY(cvd_size_limits_find(open, err));
    for (cvd_model *at = model; at; at = at->next_shape) {
        at->open = open;
        CVD_TRY(check_listed(at, err));
        for (int i = 0; i < graph->input_count; i++)
            at->graph->inputs[i].preprocessing.keeps_size =
                __builtin_popcount(open->inputs[i].growing) > 1;
    }
    return CVD_OK;
}
