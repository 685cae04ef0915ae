#include "formats/onnx/walk.h"

#include "formats/onnx/batch/fixed_batch.h"
#include "formats/onnx/batch/row_numbers.h"
#include "formats/onnx/counted/counted.h"
#include "formats/onnx/validate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Loops and calls can make a small file stand for a graph of any size. */
enum { MOST_EXPANDED_NODES = 1 << 18 };

/* Moves *scope outwards to the one that has the name. */
static const cvd_onnx_name *find_name(const cvd_onnx_scope **scope, const char *name)
{
    const cvd_onnx_name *found;
    while (!(found = cvd_onnx_index_find((*scope)->index, name)))
        *scope = (*scope)->outer;
    return found;
}

cvd_onnx_value *cvd_onnx_value_named(const cvd_onnx_scope *scope, const char *name)
{
    const cvd_onnx_name *found = find_name(&scope, name);
    return &scope->values[found - scope->index->names];
}

cvd_array *cvd_onnx_fetch(const cvd_onnx_scope *scope, const char *name)
{
    const cvd_onnx_name *found = find_name(&scope, name);
    cvd_onnx_value *value = &scope->values[found - scope->index->names];
    cvd_builder *b = scope->walk->b;
    if (value->array || value->lost || b->failed)
        return value->array;
    if (found->origin == CVD_FROM_INITIALIZER)
        value->array =
            cvd_onnx_constant(b, scope->walk->file, scope->graph->initializer[found->position]);
    else if (found->origin == CVD_FROM_NODE)
        (void)cvd_build_fail(
            b, "it reads \"%.100s\", an extra output of %.40s that is not supported", found->name,
            cvd_onnx_text(scope->graph->node[found->position]->op_type));
    else if (value->absent)
        (void)cvd_build_fail(b, "it needs \"%.100s\", which the call leaves out", found->name);
    value->lost = !value->array;
    return value->array;
}

void cvd_onnx_record_failure(cvd_onnx_walk *walk, const char *subject)
{
    if (!walk->b->failed || walk->b->needs_fixed_batch)
        return;
    cvd_diagnose(walk->diagnostics, walk->label, "%.48s: %.270s", subject, walk->b->error.text);
    walk->b->failed = false;
}

bool cvd_onnx_walk_goes_on(const cvd_onnx_walk *walk)
{
    return !walk->b->needs_fixed_batch && !(walk->stops_at_fault && walk->diagnostics->count > 0);
}

static bool is_computed(const cvd_onnx_scope *scope, const char *name)
{
    const cvd_onnx_value *value = cvd_onnx_value_named(scope, name);
    if (value->array)
        return !cvd_array_is_constant(value->array);
    return value->computed ||
           (scope->depth == 0 && cvd_onnx_index_find(scope->index, name)->origin == CVD_FROM_INPUT);
}

/* "" if the node leaves that input out. */
static const char *input_name(const cvd_onnx_node *node, int input)
{
    const char *name = input < node->input_count ? node->message->input[input] : "";
    return *name && !cvd_onnx_value_named(node->scope, name)->absent ? name : "";
}

bool cvd_onnx_has_input(const cvd_onnx_node *node, int input)
{
    return *input_name(node, input);
}

bool cvd_onnx_output_is_read(const cvd_onnx_node *node, int output)
{
    return cvd_onnx_has_output(node, output) &&
           cvd_onnx_index_find(node->scope->index, node->message->output[output])->is_read;
}

/* For a supported operator. False if an input is invalid, or is lost and cannot be done without. */
static bool fetch_inputs(const cvd_onnx_node *node)
{
    const cvd_onnx_operator *known = node->known;
    const int required = known->required_inputs == CVD_ALL_INPUTS
                             ? (int)cvd_max(node->input_count, 1)
                             : known->required_inputs;
    bool complete = true;
    for (int i = 0; i < node->input_count || i < required; i++) {
        const char *name = input_name(node, i);
        if (*name && !(node->inputs[i] = cvd_onnx_fetch(node->scope, name)))
            complete &= (known->traits & CVD_HAS_SUBGRAPHS) != 0;
        if (!*name && i < required)
            (void)cvd_build_fail(node->b, "its input %d is missing", i);
        else if (*name)
            cvd_onnx_validate_input(node, i, is_computed(node->scope, name));
        complete &= !node->b->failed;
        cvd_onnx_record_failure(node->scope->walk, known->name);
    }
    return complete;
}

/* An extra output that the operator never makes is not marked lost, so reading it is reported. */
static void name_outputs(const cvd_onnx_node *node, bool made)
{
    const unsigned traits = node->known ? node->known->traits : CVD_EXTRA_OUTPUTS;
    bool computed = false;
    for (int i = 0; !made && i < node->input_count && !(traits & CVD_READS_ONLY_SHAPES); i++)
        computed |= node->message->input[i][0] && is_computed(node->scope, node->message->input[i]);
    for (int i = 0; i < node->output_count; i++) {
        if (!cvd_onnx_has_output(node, i))
            continue;
        const bool reported =
            node->known && made ? traits & CVD_HAS_SUBGRAPHS : i == 0 || traits & CVD_EXTRA_OUTPUTS;
        cvd_array *array = made ? node->outputs[i] : NULL;
        *cvd_onnx_value_named(node->scope, node->message->output[i]) =
            (cvd_onnx_value){.array = array, .lost = !array && reported, .computed = computed};
    }
}

/* Gives the body of a node its values, unless it passes a limit. */
static bool open_scope(cvd_onnx_scope *body)
{
    cvd_onnx_walk *walk = body->walk;
    walk->expanded += (int64_t)body->index->size;
    if (body->depth > CVD_ONNX_MAX_DEPTH)
        (void)cvd_build_fail(walk->b, "subgraphs and functions are nested more than %d deep",
                             CVD_ONNX_MAX_DEPTH);
    else if (walk->expanded > MOST_EXPANDED_NODES)
        (void)cvd_build_fail(walk->b, "subgraphs and functions expand to more than %d nodes",
                             MOST_EXPANDED_NODES);
    else if (!walk->b->failed &&
             !(body->values = calloc(body->index->name_count + 1, sizeof *body->values)))
        (void)cvd_build_fail(walk->b, "out of memory for its body");
    return body->values != NULL;
}

/* Walks an open scope whose inputs are set, and closes it. A node that needs a fixed batch keeps
 * the label, for the warning to name. */
static void walk_body(cvd_onnx_scope body, cvd_array **outputs, int output_count)
{
    cvd_onnx_walk *walk = body.walk;
    char label[sizeof walk->label];
    const int name_uses = walk->b->name_uses;
    body.label = memcpy(label, walk->label, sizeof label);
    for (size_t i = 0; i < body.index->order_count && cvd_onnx_walk_goes_on(walk); i++)
        cvd_onnx_walk_node(&body, body.index->order[i]);
    if (!walk->b->needs_fixed_batch)
        memcpy(walk->label, label, sizeof label);
    walk->b->name_uses = name_uses;
    for (int i = 0; i < output_count; i++)
        outputs[i] = cvd_onnx_walk_goes_on(walk)
                         ? cvd_onnx_fetch(&body, cvd_onnx_text(body.graph->output[i]->name))
                         : NULL;
    free(body.values);
}

bool cvd_onnx_walk_subgraph(const cvd_onnx_node *node, const char *attribute,
                            cvd_array *const *inputs, int input_count, cvd_array **outputs,
                            int output_count)
{
    const cvd_onnx_subgraph *subgraph = node->subgraphs;
    while (subgraph && strcmp(subgraph->attribute, attribute) != 0)
        subgraph = subgraph->next;
    if (!subgraph || subgraph->graph->n_input != (size_t)input_count ||
        subgraph->graph->n_output != (size_t)output_count) {
        (void)cvd_build_fail(node->b, "its %s must be a graph with %d inputs and %d outputs",
                             attribute, input_count, output_count);
        return false;
    }
    cvd_onnx_scope body = *node->scope;
    body.graph = subgraph->graph;
    body.index = &subgraph->index;
    body.values = NULL;
    body.outer = node->scope;
    body.depth++;
    if (!open_scope(&body))
        return false;
    for (int i = 0; i < input_count; i++)
        *cvd_onnx_value_named(&body, body.graph->input[i]->name) =
            (cvd_onnx_value){.array = inputs[i], .lost = !inputs[i]};
    walk_body(body, outputs, output_count);
    bool made = true;
    for (int i = 0; i < output_count; i++)
        made &= cvd_onnx_without_row_numbers(node->b, outputs[i]) != NULL;
    return made;
}

static void call_function(const cvd_onnx_node *node, cvd_onnx_function *function)
{
    const cvd_onnx_scope *caller = node->scope;
    if (!cvd_onnx_function_prepare(function, node))
        return;
    cvd_onnx_scope body = {.walk = caller->walk,
                           .graph = &function->graph,
                           .index = &function->index,
                           .call = node->message,
                           .callee = function->message,
                           .opset = function->opset,
                           .depth = caller->depth + 1};
    if (!open_scope(&body))
        return;
    for (int i = 0; i < (int)body.graph->n_input; i++) {
        const char *name = input_name(node, i);
        cvd_onnx_value value = {.absent = true};
        if (*name) {
            value = (cvd_onnx_value){.array = cvd_onnx_fetch(caller, name),
                                     .computed = is_computed(caller, name)};
            value.lost = !value.array;
            cvd_onnx_record_failure(caller->walk, cvd_onnx_text(node->message->op_type));
        }
        *cvd_onnx_value_named(&body, body.graph->input[i]->name) = value;
    }
    function->is_running = true;
    walk_body(body, node->outputs, node->output_count);
    function->is_running = false;
}

/* A node in a body is named after the node that holds it too, if there is room. */
static void set_label(const cvd_onnx_scope *scope, size_t position, const cvd_onnx_operator *known)
{
    const char *name = cvd_onnx_text(scope->graph->node[position]->name);
    char numbered[sizeof scope->walk->label], *label = scope->walk->label;
    if (!scope->index->node_names_usable && (known || !*name)) {
        snprintf(numbered, sizeof numbered, "%s_%zu", known ? known->name : "node", position);
        name = numbered;
    }
    if (!scope->label || snprintf(label, sizeof numbered, "%s%s%s", scope->label,
                                  *name == '/' ? "" : "/", name) >= (int)sizeof numbered)
        snprintf(label, sizeof numbered, "%s", name);
    scope->walk->b->name_uses = 0;
}

static cvd_array *lower(const cvd_onnx_node *node)
{
    if (cvd_onnx_has_row_numbers(node))
        return cvd_onnx_lower_row_numbers(node);
    if (node->b->graph->file_batch > 1)
        cvd_onnx_open_batch(node, node->b->graph->file_batch);
    return node->b->failed ? NULL : cvd_onnx_lower(node);
}

void cvd_onnx_walk_node(const cvd_onnx_scope *scope, size_t position)
{
    cvd_onnx_walk *walk = scope->walk;
    cvd_builder *b = walk->b;
    const Onnx__Node *message = scope->graph->node[position];
    cvd_onnx_function *function = cvd_onnx_find_function(walk->functions, message);
    const cvd_onnx_operator *known = function ? NULL : cvd_onnx_find_operator(message);
    set_label(scope, position, known);
    if (scope->call)
        message = cvd_onnx_bind_attributes(b, message, scope->call, scope->callee);

    const cvd_onnx_node node = {
        .b = b,
        .file = walk->file,
        .scope = scope,
        .message = message,
        .subgraphs = scope->index->subgraphs[position],
        .known = known,
        .opset = scope->opset,
        .keeps_batch = walk->keeps_batch,
        .variant = known ? known->variant : 0,
        .inputs = cvd_builder_alloc(b, (int64_t)message->n_input, sizeof(cvd_array *)),
        .outputs = cvd_builder_alloc(b, (int64_t)message->n_output, sizeof(cvd_array *)),
        .input_count = (int)message->n_input,
        .output_count = (int)message->n_output,
    };
    bool made = node.inputs && node.outputs;
    if (made && function) {
        call_function(&node, function);
    } else if (made) {
        const bool fetched = known && fetch_inputs(&node);
        made = cvd_onnx_validate(&node, walk->diagnostics) && fetched;
        if (made)
            node.outputs[0] = lower(&node);
    }
    name_outputs(&node, made && !b->failed);
    cvd_onnx_record_failure(walk, cvd_onnx_text(message->op_type));
}
