/* validate.h: checks of a node that do not need its inputs' shapes, so they can run even after an
 * earlier node has failed. */
#pragma once

#include "formats/onnx/diagnostics.h"
#include "formats/onnx/node.h"

/* Adds a diagnostic for each fault, and gives false if there are any.
 * node->known is NULL for an unsupported operator. */
bool cvd_onnx_validate(const cvd_onnx_node *node, cvd_diagnostics *diagnostics);

/* For a supported operator: whether that input must be known at load time, and whether it makes
 * outputs after the first. */
bool cvd_onnx_needs_constant(const cvd_onnx_operator *known, int input);
bool cvd_onnx_makes_extra_outputs(const cvd_onnx_operator *known);

/* Whether the node's outputs follow from its inputs' shapes alone. */
bool cvd_onnx_reads_only_shapes(const cvd_onnx_node *node);

/* Whether it is in training mode. That is accepted only on a constant input, which is how NFNet
 * and BiT standardise their weights. */
bool cvd_onnx_uses_batch_statistics(const cvd_onnx_node *batch_norm);
