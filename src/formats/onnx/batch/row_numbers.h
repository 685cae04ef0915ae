/* row_numbers.h: follows `arange(batch)`, with which a file makes each row pick from itself.
 * The transformers library indexes its attention masks in this way.
 *
 * Such an array is a constant that differs from row to row. Its elements are those of row 0, and
 * its `row_step` says how much they grow with each row. Only the operators here may read one. */
#pragma once

#include "formats/onnx/node.h"

/* Whether the node makes or reads such an array, and so must be lowered by the function below. */
bool cvd_onnx_has_row_numbers(const cvd_onnx_node *node);
cvd_array *cvd_onnx_lower_row_numbers(const cvd_onnx_node *node);

/* x, for a use that no node stands for. If it is such an array, the batch must be fixed. */
static inline cvd_array *cvd_onnx_without_row_numbers(cvd_builder *b, cvd_array *x)
{
    return x && x->row_step ? cvd_build_fail_batch(b) : x;
}
