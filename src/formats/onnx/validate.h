/* validate.h: checks of a node that do not need its inputs' shapes, so they can run even after an
 * earlier node has failed. */
#pragma once

#include "formats/onnx/diagnostics.h"
#include "formats/onnx/node.h"

/* Adds a diagnostic for each fault, and gives false if there are any.
 * node->known is NULL for an unsupported operator. */
bool cvd_onnx_validate(const cvd_onnx_node *node, cvd_diagnostics *diagnostics);

/* For a supported operator: fails the builder if that input is of the wrong kind. It may be lost,
 * and `computed` says whether it depends, or would have, on the values of the model's inputs. */
void cvd_onnx_validate_input(const cvd_onnx_node *node, int input, bool computed);

/* Whether it is in training mode. That is accepted only on a constant input, which is how NFNet
 * and BiT standardise their weights. */
bool cvd_onnx_uses_batch_statistics(const cvd_onnx_node *batch_norm);
