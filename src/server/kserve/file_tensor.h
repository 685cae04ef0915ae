/* file_tensor.h: a BYTES tensor whose elements are image or .npy files. Safe from any thread. */
#pragma once

#include "engine/request.h"
#include "server/core/checkpoint.h"
#include "server/kserve/request_header.h"

/* For an envelope whose inputs are all files: the shape that suits each one's first file best. */
const cvd_model *cvd_file_tensor_choose_shape(const cvd_model *first,
                                              const cvd_request_header *envelope);

/* Decodes the elements, each after its length in four little-endian bytes, into one input of a
 * request. There must be exactly `count`, each of one item. The checkpoint is passed before each.
 */
cvd_status cvd_file_tensor_decode(cvd_request *request, const cvd_graph *graph, int input,
                                  const cvd_text *elements, int64_t count,
                                  cvd_checkpoint checkpoint, cvd_error *err);
