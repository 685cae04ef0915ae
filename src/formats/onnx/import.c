/* Walks an ONNX graph and hands each node to its operator. Those that depend on a failed node are
 * still validated, so one pass finds all that a model needs and convd lacks. */
#include "formats/onnx/onnx.h"

#include "base/log.h"
#include "formats/layer_list/layer_list.h"
#include "formats/onnx/open_sizes.h"
#include "formats/onnx/validate.h"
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

/* How an open first axis is taken. A Squeeze without axes removes a batch of one and no other. */
typedef enum { ANY_BATCH, BATCH_OF_ONE, BATCH_OF_SEVERAL } batching;

typedef struct {
    cvd_array *array;
    bool lost;     /* the node that makes it failed, and that has been reported */
    bool computed; /* if it has no array: it would have depended on an input's values */
} named_value;

typedef struct {
    cvd_onnx_file file;
    cvd_onnx_index index;
    const cvd_load_options *options;
    const cvd_shape *trial_shapes; /* if set, they stand in for the inputs' own */
    int64_t work;

    /* The state of one attempt to build the graph. */
    batching batching;
    size_t nodes_tried;
    cvd_onnx_inputs inputs;
    cvd_builder builder;
    named_value *values; /* parallel to index.names */
    cvd_diagnostics diagnostics;
    char label[CVD_MAX_NAME_BYTES + 1]; /* the node or port at hand */
} importer;

static named_value *value_named(const importer *im, const char *name)
{
    return &im->values[cvd_onnx_index_find(&im->index, name) - im->index.names];
}

/* NULL if the value is lost, or after a failure. */
static cvd_array *fetch(importer *im, const char *name)
{
    const cvd_onnx_name *found = cvd_onnx_index_find(&im->index, name);
    const Onnx__Graph *graph = im->file.model->graph;
    named_value *value = &im->values[found - im->index.names];
    if (value->array || value->lost || im->builder.failed)
        return value->array;
    if (found->origin == CVD_FROM_INITIALIZER)
        value->array =
            cvd_onnx_constant(&im->builder, &im->file, graph->initializer[found->position]);
    else if (found->origin == CVD_FROM_NODE)
        (void)cvd_build_fail(&im->builder,
                             "it reads \"%.100s\", an extra output of %.40s that is not supported",
                             found->name, cvd_onnx_text(graph->node[found->position]->op_type));
    value->lost = !value->array;
    return value->array;
}

/* Turns the builder's failure into a diagnostic. One about the batch ends the attempt instead. */
static void record_failure(importer *im, const char *subject)
{
    if (!im->builder.failed || im->builder.needs_fixed_batch)
        return;
    cvd_diagnose(&im->diagnostics, im->label, "%.40s: %.270s", subject, im->builder.error.text);
    im->builder.failed = false;
}

static bool is_computed(const importer *im, const char *name)
{
    const named_value *value = value_named(im, name);
    if (value->array)
        return !cvd_array_is_constant(value->array);
    return value->computed || cvd_onnx_index_find(&im->index, name)->origin == CVD_FROM_INPUT;
}

/* For a supported operator. False if an input is lost or invalid. */
static bool fetch_inputs(importer *im, const cvd_onnx_node *node)
{
    const cvd_onnx_operator *known = node->known;
    const int required = known->required_inputs == CVD_ALL_INPUTS
                             ? (int)cvd_max(node->input_count, 1)
                             : known->required_inputs;
    bool complete = true;
    for (int i = 0; i < node->input_count || i < required; i++) {
        const char *name = i < node->input_count ? node->message->input[i] : "";
        if (*name)
            complete &= (node->inputs[i] = fetch(im, name)) != NULL;
        if (!*name && i < required)
            (void)cvd_build_fail(node->b, "its input %d is missing", i);
        else if (*name && is_computed(im, name) && cvd_onnx_needs_constant(known, i))
            (void)cvd_build_fail(node->b, "its input %d must be a constant or follow from shapes",
                                 i);
        complete &= !node->b->failed;
        record_failure(im, known->name);
    }
    return complete;
}

/* An extra output that the operator never makes is not marked lost, so reading it is reported. */
static void name_outputs(importer *im, const cvd_onnx_node *node, bool made)
{
    bool computed = false;
    for (int i = 0; !made && i < node->input_count && !cvd_onnx_reads_only_shapes(node); i++)
        computed |= node->message->input[i][0] && is_computed(im, node->message->input[i]);
    const bool makes_all = !node->known || cvd_onnx_makes_extra_outputs(node->known);
    for (int i = 0; i < node->output_count; i++)
        if (cvd_onnx_has_output(node, i))
            *value_named(im, node->message->output[i]) = (named_value){
                made ? node->outputs[i] : NULL, !made && (i == 0 || makes_all), computed};
}

static void import_node(importer *im, size_t position)
{
    const Onnx__Node *message = im->file.model->graph->node[position];
    cvd_builder *b = &im->builder;
    const cvd_onnx_operator *known = cvd_onnx_find_operator(message);
    if (im->index.node_names_usable || (!known && message->name && message->name[0]))
        snprintf(im->label, sizeof im->label, "%s", message->name);
    else
        snprintf(im->label, sizeof im->label, "%s_%zu", known ? known->name : "node", position);
    b->name_uses = 0;

    const cvd_onnx_node node = {
        .b = b,
        .file = &im->file,
        .message = message,
        .known = known,
        .opset = im->file.opset,
        .keeps_batch = im->batching == BATCH_OF_SEVERAL,
        .variant = known ? known->variant : 0,
        .inputs = cvd_builder_alloc(b, (int64_t)message->n_input, sizeof(cvd_array *)),
        .outputs = cvd_builder_alloc(b, (int64_t)message->n_output, sizeof(cvd_array *)),
        .input_count = (int)message->n_input,
        .output_count = (int)message->n_output,
    };
    bool made = node.inputs && node.outputs;
    if (made) {
        const bool fetched = known && fetch_inputs(im, &node);
        made = cvd_onnx_validate(&node, &im->diagnostics) && fetched;
    }
    if (made) {
        node.outputs[0] = known->lower(&node);
        made = !b->failed;
    }
    name_outputs(im, &node, made);
    record_failure(im, cvd_onnx_text(message->op_type));
}

static void import_input(importer *im, int input)
{
    cvd_builder *b = &im->builder;
    const char *name = im->inputs.names[input];
    cvd_shape shape = im->inputs.shapes[input];
    if (!b->graph->batched && shape.dims[0] == CVD_BATCH)
        shape.dims[0] = 1;
    snprintf(im->label, sizeof im->label, "%s", name);
    cvd_array *array = im->inputs.lacks_sizes[input]
                           ? NULL
                           : cvd_build_input(b, name, &shape, im->inputs.types[input]);
    *value_named(im, name) = (named_value){array, !array, true};
    record_failure(im, "input");
}

static void import_output(importer *im, size_t output)
{
    cvd_builder *b = &im->builder;
    const char *name = cvd_onnx_text(im->file.model->graph->output[output]->name);
    snprintf(im->label, sizeof im->label, "output_%zu", output);
    b->name_uses = 0;
    b->failed = cvd_check_name(name, &b->error) != CVD_OK;
    cvd_build_output(b, name, fetch(im, name));
    record_failure(im, "output");
}

/* Arrays hold every kind of float alike, so only the file says which outputs are FP16. */
static void finish_outputs(importer *im)
{
    cvd_builder *b = &im->builder;
    for (int i = 0; i < b->graph->output_count; i++)
        if (b->graph->outputs[i].type == CVD_TYPE_FLOAT &&
            cvd_onnx_port_is_half(im->file.model->graph->output[i]))
            b->graph->outputs[i].type = CVD_TYPE_FLOAT16;
    snprintf(im->label, sizeof im->label, "checks");
    b->name_uses = 0;
    cvd_build_finish(b);
    record_failure(im, "output");
}

static void end_attempt(importer *im)
{
    cvd_builder_free(&im->builder);
    cvd_graph_destroy(im->builder.graph);
    im->builder = (cvd_builder){0};
    free(im->values);
    im->values = NULL;
    cvd_diagnostics_free(&im->diagnostics);
}

static bool goes_on(const importer *im)
{
    return !im->builder.needs_fixed_batch && !(im->trial_shapes && im->diagnostics.count > 0);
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
    }
    im->batching = how;
    bool batched = how != BATCH_OF_ONE;
    for (int i = 0; i < im->inputs.count; i++)
        batched &= im->inputs.lacks_sizes[i] || im->inputs.shapes[i].dims[0] == CVD_BATCH;
    b->name = im->label;
    b->constant_budget = SPARE_CONSTANTS + 2 * (int64_t)im->file.bytes;
    CVD_TRY(cvd_graph_create(&b->graph, batched, err));
    im->values = calloc(im->index.name_count + 1, sizeof *im->values);
    if (!im->values)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the graph");
    for (int i = 0; i < im->inputs.count; i++)
        import_input(im, i);
    for (im->nodes_tried = 0; im->nodes_tried < im->index.order_count && goes_on(im);)
        import_node(im, im->index.order[im->nodes_tried++]);
    for (size_t i = 0; i < im->file.model->graph->n_output && goes_on(im); i++)
        import_output(im, i);
    if (goes_on(im) && im->diagnostics.count == 0)
        finish_outputs(im);
    im->work += SPARE_CONSTANTS + 2 * (int64_t)im->file.bytes - b->constant_budget +
                (int64_t)(WORK_PER_NODE * (im->nodes_tried + 1) + im->index.name_count);
    return CVD_OK;
}

/* Tries an open batch, and falls back to a fixed one. The importer is left with the attempt to
 * use. `culprit` gets the name of the node, if any, that needs a fixed batch. */
static cvd_status build(importer *im, char culprit[CVD_MAX_NAME_BYTES + 1], cvd_error *err)
{
    CVD_TRY(attempt(im, ANY_BATCH, err));
    if (!im->builder.needs_fixed_batch)
        return CVD_OK;
    memcpy(culprit, im->label, sizeof im->label);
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
            node->input[i][0] ? value_named(im, node->input[i])->array : NULL;
        for (int axis = 0; operand && axis < operand->shape.rank; axis++)
            if (trial->hint_count < CVD_MAX_SIZE_HINTS)
                trial->hints[trial->hint_count++] = operand->shape.dims[axis];
    }
}

static cvd_size_trial try_shapes(void *context, const cvd_shape *shapes)
{
    importer *im = context;
    im->trial_shapes = shapes;
    im->work = 0;
    char culprit[sizeof im->label];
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

static cvd_status import(importer *im, const char *path, cvd_error *err)
{
    CVD_TRY(cvd_onnx_file_open(&im->file, path, err));
    CVD_TRY(cvd_onnx_index_make(&im->index, im->file.model->graph, err));
    char culprit[sizeof im->label] = "";
    CVD_TRY(build(im, culprit, err));
    bool lacks_sizes = false;
    for (int i = 0; i < im->inputs.count; i++)
        lacks_sizes |= im->inputs.lacks_sizes[i];
    if (lacks_sizes)
        report_open_sizes(im);
    CVD_TRY(cvd_diagnostics_report(&im->diagnostics, err));
    if (im->batching == BATCH_OF_ONE)
        cvd_log_warning(
            "%s: %s does not keep the rows of a batch apart, so the model is served with a "
            "fixed batch of 1; --input-shape with all sizes sets another",
            path, culprit);
    return CVD_OK;
}

cvd_status cvd_onnx_load(cvd_graph **out, uint64_t *version, const char *path,
                         const cvd_load_options *options, cvd_error *err)
{
    importer *im = calloc(1, sizeof *im);
    if (!im)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the model");
    im->options = options;
    cvd_status status = import(im, path, err);
    if (status == CVD_OK)
        status = cvd_onnx_check_versions(&im->file, version, err);
    if (status == CVD_OK)
        status = cvd_graph_separate_names(im->builder.graph, err);
    if (status == CVD_OK) {
        *out = im->builder.graph;
        (*out)->batch_was_open = im->batching == BATCH_OF_ONE;
        im->builder.graph = NULL;
    }
    end_attempt(im);
    cvd_onnx_index_free(&im->index);
    cvd_onnx_file_close(&im->file);
    free(im);
    return status;
}
