#include "formats/onnx/functions.h"

#include <stdlib.h>
#include <string.h>

/* References are looked up one by one, so this bounds the time for each. */
enum { MOST_ATTRIBUTES = 256 };

static int compare(const char *a, const char *b)
{
    return strcmp(cvd_onnx_text(a), cvd_onnx_text(b));
}

static int by_name(const void *left, const void *right)
{
    const Onnx__Function *a = ((const cvd_onnx_function *)left)->message,
                         *b = ((const cvd_onnx_function *)right)->message;
    int order = compare(a->name, b->name);
    order = order ? order : compare(a->domain, b->domain);
    return order ? order : compare(a->overload, b->overload);
}

cvd_status cvd_onnx_functions_list(cvd_onnx_functions *functions, const cvd_onnx_file *file,
                                   cvd_error *err)
{
    cvd_onnx_function *items = calloc(file->model->n_functions + 1, sizeof *items);
    if (!items)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the functions");
    *functions = (cvd_onnx_functions){items, file->model->n_functions};
    for (size_t i = 0; i < functions->count; i++)
        items[i].message = file->model->functions[i];
    qsort(items, functions->count, sizeof *items, by_name);
    for (size_t i = 1; i < functions->count; i++)
        if (by_name(&items[i - 1], &items[i]) == 0)
            return cvd_fail(err, CVD_EINVAL, "two functions are named \"%.200s\"",
                            cvd_onnx_text(items[i].message->name));
    return CVD_OK;
}

void cvd_onnx_functions_free(cvd_onnx_functions *functions)
{
    for (size_t i = 0; i < functions->count; i++) {
        cvd_onnx_function *function = &functions->items[i];
        cvd_onnx_index_free(&function->index);
        free(function->graph.input);
        free(function->ports);
        free(function->fault);
    }
    free(functions->items);
    *functions = (cvd_onnx_functions){0};
}

cvd_onnx_function *cvd_onnx_find_function(const cvd_onnx_functions *functions,
                                          const Onnx__Node *node)
{
    const Onnx__Function named = {
        .name = node->op_type, .domain = node->domain, .overload = node->overload};
    const cvd_onnx_function key = {.message = &named};
    return bsearch(&key, functions->items, functions->count, sizeof key, by_name);
}

static cvd_status index_body(cvd_onnx_function *function, cvd_onnx_file *file, cvd_error *err)
{
    const Onnx__Function *message = function->message;
    const size_t inputs = message->n_input, count = inputs + message->n_output;
    Onnx__Port **ports = function->graph.input = calloc(count + 1, sizeof(Onnx__Port *));
    function->ports = calloc(count + 1, sizeof *function->ports);
    if (!ports || !function->ports)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the function");
    for (size_t i = 0; i < count; i++) {
        ports[i] = &function->ports[i];
        ports[i]->name = i < inputs ? message->input[i] : message->output[i - inputs];
    }
    function->graph = (Onnx__Graph){.n_node = message->n_node,
                                    .node = message->node,
                                    .n_input = inputs,
                                    .input = ports,
                                    .n_output = message->n_output,
                                    .output = ports + inputs};
    function->opset = file->opset;
    CVD_TRY(
        cvd_onnx_find_opset(message->opset_import, message->n_opset_import, &function->opset, err));
    return cvd_onnx_index_make(&function->index, file, &function->graph, err);
}

bool cvd_onnx_function_prepare(cvd_onnx_function *function, const cvd_onnx_node *call)
{
    const Onnx__Function *message = function->message;
    cvd_error err;
    if (function->opset == 0 && !function->fault && index_body(function, call->file, &err)) {
        function->fault = strdup(err.text);
        function->opset = -1;
    }
    if (function->opset < 0)
        (void)cvd_build_fail(call->b, "%s", function->fault ? function->fault : "out of memory");
    else if (function->is_running)
        (void)cvd_build_fail(call->b, "the function calls itself");
    else if (call->message->n_input > message->n_input ||
             call->message->n_output > message->n_output)
        (void)cvd_build_fail(call->b, "the function has only %zu inputs and %zu outputs",
                             message->n_input, message->n_output);
    else if (call->message->n_attribute > MOST_ATTRIBUTES ||
             message->n_attribute_proto > MOST_ATTRIBUTES)
        (void)cvd_build_fail(call->b, "a function has at most %d attributes", MOST_ATTRIBUTES);
    return !call->b->failed;
}

static const Onnx__Attribute *find_attribute(Onnx__Attribute *const *list, size_t count,
                                             const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (compare(list[i]->name, name) == 0)
            return list[i];
    return NULL;
}

const Onnx__Node *cvd_onnx_bind_attributes(cvd_builder *b, const Onnx__Node *node,
                                           const Onnx__Node *call, const Onnx__Function *callee)
{
    const int64_t count = (int64_t)node->n_attribute;
    Onnx__Node *bound = count ? cvd_builder_alloc(b, 1, sizeof *bound) : NULL;
    Onnx__Attribute *copies = bound ? cvd_builder_alloc(b, count, sizeof *copies) : NULL;
    Onnx__Attribute **list = copies ? cvd_builder_alloc(b, count, sizeof(Onnx__Attribute *)) : NULL;
    if (!list)
        return node;
    *bound = *node;
    bound->attribute = list;
    bound->n_attribute = 0;
    for (int64_t i = 0; i < count; i++) {
        const Onnx__Attribute *value = node->attribute[i];
        const char *reference = cvd_onnx_text(value->ref_attr_name);
        if (*reference)
            value = find_attribute(call->attribute, call->n_attribute, reference);
        if (!value)
            value = find_attribute(callee->attribute_proto, callee->n_attribute_proto, reference);
        if (!value)
            continue;
        copies[i] = *value;
        copies[i].name = node->attribute[i]->name;
        list[bound->n_attribute++] = &copies[i];
    }
    return bound;
}
