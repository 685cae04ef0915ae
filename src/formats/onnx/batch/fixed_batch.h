/* fixed_batch.h: lets a file that fixes its batch size be built as the program for one row. */
#pragma once

#include "formats/onnx/inputs.h"
#include "formats/onnx/node.h"

/* The first size that all the inputs have, if it is worth trying as a batch. Otherwise 0. */
int cvd_onnx_file_batch(const cvd_onnx_inputs *inputs, const cvd_load_options *options);

/* Rewrites the node's inputs as a file with an open batch would have them, where `rows` stands in
 * shapes or repeats a constant. Each stays equal to what it was in a batch of that size, so a
 * wrong guess cannot change a result, and can only make the proof fail. */
void cvd_onnx_open_batch(const cvd_onnx_node *node, int64_t rows);
