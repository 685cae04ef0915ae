/* functions.h: the functions that an ONNX file defines for its own nodes to call. */
#pragma once

#include "formats/onnx/node.h"

typedef struct {
    const Onnx__Function *message;
    bool is_running; /* a call of it is being expanded */

    /* The first call sets these. */
    Onnx__Graph graph; /* its body, which borrows the message's nodes */
    Onnx__Port *ports;
    cvd_onnx_index index;
    int opset;
    char *fault; /* why it cannot be called, or NULL */
} cvd_onnx_function;

typedef struct {
    cvd_onnx_function *items; /* sorted */
    size_t count;
} cvd_onnx_functions;

/* Fills a zeroed *functions, which borrows from the file. */
cvd_status cvd_onnx_functions_list(cvd_onnx_functions *functions, const cvd_onnx_file *file,
                                   cvd_error *err);
void cvd_onnx_functions_free(cvd_onnx_functions *functions);

/* NULL if the node calls none. */
cvd_onnx_function *cvd_onnx_find_function(const cvd_onnx_functions *functions,
                                          const Onnx__Node *node);
/* Makes the function ready for this call, or fails the builder and returns false. */
bool cvd_onnx_function_prepare(cvd_onnx_function *function, const cvd_onnx_node *call);

/* A node of a function's body, in which each reference to an attribute is replaced by the call's
 * value or else the function's default. A reference that has neither is dropped. */
const Onnx__Node *cvd_onnx_bind_attributes(cvd_builder *b, const Onnx__Node *node,
                                           const Onnx__Node *call, const Onnx__Function *callee);
