/* Loads an ONNX model: builds its graph with an open batch if it can, and else with a fixed one. */
#include "formats/onnx/onnx.h"

#include "base/log.h"
#include "formats/layer_list/layer_list.h"
#include "formats/onnx/batch/fixed_batch.h"
#include "formats/onnx/batch/row_numbers.h"
#include "formats/onnx/open_sizes.h"
#include "formats/onnx/walk.h"
#include "graph/build/batch.h"
#include "graph/build/counted.h"
#include "graph/passes/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Folding and weights may take this many numbers, and two more for each byte of the files. */
enum { SPARE_CONSTANTS = 1 << 28 };

/* A node takes about as long to build as this many constants. */
enum { WORK_PER_NODE = 1000 };

/* A diagnostic that is longer might be cut off in the error. */
enum { MOST_OFFER_BYTES = 600 };

/* How an open first axis is taken. A Squeeze without axes removes a batch of one and no other.
 * FILE_BATCH is as ANY_BATCH, but also opens a first axis that the file fixes. */
typedef enum { ANY_BATCH, BATCH_OF_ONE, BATCH_OF_SEVERAL, FILE_BATCH } batching;

typedef struct cvd_onnx_source {
    char *path;
    cvd_onnx_file file;
    cvd_onnx_index index;
    cvd_onnx_functions functions;
    const cvd_load_options *options;
    const cvd_shape *trial_shapes; /* if set, they stand in for the inputs' own */
    int64_t work;
    int kept_file_batch; /* of the last graph that was built from options */
    bool defers_filters, has_warned;

    /* The state of one attempt to build the graph. */
    batching batching;
    size_t nodes_tried;
    cvd_onnx_inputs inputs;
    cvd_builder builder;
    cvd_diagnostics diagnostics;
    cvd_onnx_walk walk;
    cvd_onnx_scope scope;
} importer;

static void import_input(importer *im, int input)
{
    cvd_builder *b = &im->builder;
    const char *name = im->inputs.names[input];
    cvd_shape shape = im->inputs.shapes[input];
    if (!b->graph->batched && shape.dims[0] == CVD_BATCH)
        shape.dims[0] = 1;
    if (b->graph->file_batch)
        shape.dims[0] = CVD_BATCH;
    snprintf(im->walk.label, sizeof im->walk.label, "%s", name);
    cvd_array *array = im->inputs.lacks_sizes[input]
                           ? NULL
                           : cvd_build_input(b, name, &shape, im->inputs.types[input]);
    /* With a batch of one, the whole file is the program for one row, and needs no proof. */
    if (b->graph->file_batch == 1)
        array = cvd_build_with_batch(b, array, CVD_NO_BATCH);
    *cvd_onnx_value_named(&im->scope, name) =
        (cvd_onnx_value){.array = array, .lost = !array, .computed = true};
    cvd_onnx_record_failure(&im->walk, "input");
}

static cvd_array *fetch_output(importer *im, const char *name)
{
    cvd_builder *b = &im->builder;
    cvd_array *x = cvd_onnx_without_row_numbers(b, cvd_onnx_fetch(&im->scope, name));
    if (cvd_onnx_is_sequence(x))
        return cvd_build_fail(b, "\"%.100s\" is a sequence", name);
    if (x && b->graph->file_batch == 1 && x->shape.rank > 0)
        return cvd_build_with_batch(b, x, (cvd_batch_factor){0, 1});
    return x;
}

static void import_output(importer *im, size_t output)
{
    cvd_builder *b = &im->builder;
    const char *name = cvd_onnx_text(im->file.model->graph->output[output]->name);
    snprintf(im->walk.label, sizeof im->walk.label, "output_%zu", output);
    b->name_uses = 0;
    b->failed = cvd_check_name(name, &b->error) != CVD_OK;
    cvd_build_any_output(b, name, fetch_output(im, name));
    cvd_onnx_record_failure(&im->walk, "output");
}

/* Arrays hold every kind of float alike, so only the file says which outputs are FP16. */
static void finish_outputs(importer *im)
{
    cvd_builder *b = &im->builder;
    for (int i = 0; i < b->graph->output_count; i++)
        if (b->graph->outputs[i].type == CVD_TYPE_FLOAT &&
            cvd_onnx_port_is_half(im->file.model->graph->output[i]))
            b->graph->outputs[i].type = CVD_TYPE_FLOAT16;
    snprintf(im->walk.label, sizeof im->walk.label, "checks");
    b->name_uses = 0;
    cvd_build_finish(b);
    cvd_onnx_record_failure(&im->walk, "output");
}

static void end_attempt(importer *im)
{
    cvd_builder_free(&im->builder);
    cvd_graph_destroy(im->builder.graph);
    im->builder = (cvd_builder){0};
    free(im->scope.values);
    im->scope.values = NULL;
    cvd_diagnostics_free(&im->diagnostics);
}

/* Stops early at the first node that needs a fixed batch, and in a trial at the first diagnostic.
 * Neither of those fails it. */
static cvd_status attempt(importer *im, batching how, cvd_error *err)
{
    cvd_builder *b = &im->builder;
    end_attempt(im);
    CVD_TRY(cvd_onnx_inputs_read(&im->inputs, im->file.model->graph, &im->index, im->options,
                                 &im->diagnostics, err));
    for (int i = 0; im->trial_shapes && i < im->inputs.count; i++) {
        im->inputs.shapes[i] = im->trial_shapes[i];
        im->inputs.lacks_sizes[i] = false;
        if (im->kept_file_batch)
            im->inputs.shapes[i].dims[0] = im->kept_file_batch;
    }
    im->batching = how;
    bool batched = how != BATCH_OF_ONE;
    for (int i = 0; i < im->inputs.count; i++)
        batched &= im->inputs.lacks_sizes[i] || im->inputs.shapes[i].dims[0] == CVD_BATCH;
    const int file_batch = how != FILE_BATCH  ? 0
                           : im->trial_shapes ? im->kept_file_batch
                                              : cvd_onnx_file_batch(&im->inputs, im->options);
    im->walk = (cvd_onnx_walk){.b = b,
                               .file = &im->file,
                               .functions = &im->functions,
                               .diagnostics = &im->diagnostics,
                               .keeps_batch = how == BATCH_OF_SEVERAL || file_batch > 1,
                               .stops_at_fault = im->trial_shapes || file_batch};
    im->scope = (cvd_onnx_scope){.walk = &im->walk,
                                 .graph = im->file.model->graph,
                                 .index = &im->index,
                                 .opset = im->file.opset};
    b->name = im->walk.label;
    b->defers_filters = im->defers_filters;
    b->constant_budget = SPARE_CONSTANTS + 2 * (int64_t)im->file.bytes;
    CVD_TRY(cvd_graph_create(&b->graph, batched || file_batch, err));
    b->graph->file_batch = file_batch;
    im->scope.values = calloc(im->index.name_count + 1, sizeof *im->scope.values);
    if (!im->scope.values)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the graph");
    for (int i = 0; i < im->inputs.count; i++)
        import_input(im, i);
    for (im->nodes_tried = 0;
         im->nodes_tried < im->index.order_count && cvd_onnx_walk_goes_on(&im->walk);)
        cvd_onnx_walk_node(&im->scope, im->index.order[im->nodes_tried++]);
    for (size_t i = 0; i < im->file.model->graph->n_output && cvd_onnx_walk_goes_on(&im->walk); i++)
        import_output(im, i);
    if (cvd_onnx_walk_goes_on(&im->walk) && im->diagnostics.count == 0)
        finish_outputs(im);
    im->work += SPARE_CONSTANTS + 2 * (int64_t)im->file.bytes - b->constant_budget +
                (int64_t)(WORK_PER_NODE * (im->nodes_tried + 1) + im->index.name_count) +
                WORK_PER_NODE * im->walk.expanded;
    return CVD_OK;
}

/* Tries an open batch, and falls back to a fixed one. The importer is left with the attempt to
 * use. `culprit` gets the name of the node, if any, that needs a fixed batch. */
static cvd_status build(importer *im, char culprit[CVD_MAX_NAME_BYTES + 1], cvd_error *err)
{
    CVD_TRY(attempt(im, FILE_BATCH, err));
    if (im->builder.graph->file_batch &&
        (im->builder.needs_fixed_batch || im->diagnostics.count > 0))
        return attempt(im, ANY_BATCH, err);
    if (!im->builder.needs_fixed_batch)
        return CVD_OK;
    memcpy(culprit, im->walk.label, sizeof im->walk.label);
    CVD_TRY(attempt(im, BATCH_OF_ONE, err));
    if (im->diagnostics.count == 0)
        return CVD_OK;
    CVD_TRY(attempt(im, BATCH_OF_SEVERAL, err));
    if (!im->builder.needs_fixed_batch && im->diagnostics.count == 0)
        return CVD_OK;
    return attempt(im, BATCH_OF_ONE, err);
}

static void list_operand_sizes(const importer *im, const Onnx__Node *node, cvd_size_trial *trial)
{
    for (size_t i = node->n_input; i-- > 0;) {
        const cvd_array *operand =
            node->input[i][0] ? cvd_onnx_value_named(&im->scope, node->input[i])->array : NULL;
        for (int axis = 0; operand && axis < operand->shape.rank; axis++)
            if (trial->hint_count < CVD_MAX_SIZE_HINTS)
                trial->hints[trial->hint_count++] = operand->shape.dims[axis];
    }
}

static cvd_size_trial try_shapes(void *context, const cvd_shape *shapes)
{
    importer *im = context;
    im->trial_shapes = shapes;
    im->defers_filters = true;
    im->work = 0;
    char culprit[sizeof im->walk.label];
    cvd_error err;
    if (build(im, culprit, &err))
        return (cvd_size_trial){.work = SPARE_CONSTANTS};
    cvd_size_trial trial = {
        .fits = im->diagnostics.count == 0, .nodes_tried = im->nodes_tried, .work = im->work};
    if (im->nodes_tried > 0)
        list_operand_sizes(im, im->file.model->graph->node[im->index.order[im->nodes_tried - 1]],
                           &trial);
    return trial;
}

static void report_open_sizes(importer *im)
{
    const cvd_onnx_inputs inputs = im->inputs; /* each trial writes over the importer's */
    const bool searches = im->diagnostics.count == 0;
    cvd_text offer = {0};
    cvd_onnx_offer_sizes(&offer, &inputs, im->options->config, searches ? try_shapes : NULL, im);
    if (searches)
        end_attempt(im);
    const bool is_long = offer.length > MOST_OFFER_BYTES;
    if (is_long)
        cvd_log_error("%s", offer.data);
    cvd_diagnose(&im->diagnostics, "", "%s",
                 is_long || offer.failed
                     ? "the model leaves sizes open; give them as the log above shows"
                     : offer.data);
    cvd_text_free(&offer);
}

cvd_status cvd_onnx_open(cvd_onnx_source **out, const char *path, cvd_error *err)
{
    importer *im = *out = calloc(1, sizeof *im);
    if (!im || !(im->path = strdup(path)))
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the model");
    CVD_TRY(cvd_onnx_file_open(&im->file, im->path, err));
    CVD_TRY(cvd_onnx_index_make(&im->index, &im->file, im->file.model->graph, err));
    return cvd_onnx_functions_list(&im->functions, &im->file, err);
}

void cvd_onnx_close(cvd_onnx_source *source)
{
    if (!source)
        return;
    cvd_onnx_functions_free(&source->functions);
    cvd_onnx_index_free(&source->index);
    cvd_onnx_file_close(&source->file);
    free(source->path);
    free(source);
}

static cvd_status build_whole(importer *im, cvd_error *err)
{
    char culprit[sizeof im->walk.label] = "";
    CVD_TRY(build(im, culprit, err));
    bool lacks_sizes = false;
    for (int i = 0; i < im->inputs.count; i++)
        lacks_sizes |= im->inputs.lacks_sizes[i];
    if (lacks_sizes)
        report_open_sizes(im);
    CVD_TRY(cvd_diagnostics_report(&im->diagnostics, err));
    if (im->batching == BATCH_OF_ONE && !im->has_warned)
        cvd_log_warning(
            "%s: %s does not keep the rows of a batch apart, so the model is served with a "
            "fixed batch of 1; --input-shape with all sizes sets another",
            im->path, culprit);
    im->has_warned |= im->batching == BATCH_OF_ONE;
    return cvd_onnx_check_versions(&im->file, err);
}

static cvd_status take_graph(cvd_graph **out, importer *im, cvd_status status, cvd_error *err)
{
    if (status == CVD_OK)
        status = cvd_graph_separate_names(im->builder.graph, err);
    if (status == CVD_OK) {
        *out = im->builder.graph;
        (*out)->batch_was_open = im->batching == BATCH_OF_ONE;
        im->builder.graph = NULL;
    }
    end_attempt(im);
    return status;
}

static const cvd_load_options no_options = {0};

cvd_status cvd_onnx_build(cvd_graph **out, cvd_onnx_source *source, const cvd_load_options *options,
                          cvd_error *err)
{
    source->options = options;
    source->trial_shapes = NULL;
    source->kept_file_batch = 0;
    source->defers_filters = false;
    CVD_TRY(take_graph(out, source, build_whole(source, err), err));
    source->kept_file_batch = (*out)->file_batch;
    return CVD_OK;
}

cvd_status cvd_onnx_build_sized(cvd_graph **out, cvd_onnx_source *source, const cvd_shape *sizes,
                                bool defers_filters, cvd_error *err)
{
    source->options = &no_options;
    source->trial_shapes = sizes;
    source->defers_filters = defers_filters;
    char culprit[sizeof source->walk.label];
    cvd_status status = build(source, culprit, err);
    if (status == CVD_OK)
        status = cvd_diagnostics_report(&source->diagnostics, err);
    return take_graph(out, source, status, err);
}

bool cvd_onnx_list_inputs(cvd_onnx_inputs *out, cvd_onnx_source *source,
                          const cvd_load_options *options)
{
    cvd_diagnostics diagnostics = {0};
    cvd_error unused;
    const bool sound = cvd_onnx_inputs_read(out, source->file.model->graph, &source->index, options,
                                            &diagnostics, &unused) == CVD_OK &&
                       diagnostics.count == 0;
    cvd_diagnostics_free(&diagnostics);
    return sound;
}

/* No size helps a model that lacks an operator, which a walk without sizes shows. */
bool cvd_onnx_find_sizes(cvd_onnx_inputs *inputs, cvd_onnx_source *source)
{
    const cvd_onnx_inputs declared = *inputs;
    cvd_error unused;
    source->options = &no_options;
    source->trial_shapes = NULL;
    const bool found = attempt(source, ANY_BATCH, &unused) == CVD_OK &&
                       source->diagnostics.count == 0 &&
                       cvd_onnx_search_sizes(inputs->shapes, &declared, try_shapes, source);
    end_attempt(source);
    return found;
}
