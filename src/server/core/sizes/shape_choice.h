/* shape_choice.h: which of a model's shapes, or which new sizes, an inference's tensors have. */
#pragma once

#include "server/core/call_header.h"

/* Sets header->model to one of the listed shapes. If requests choose the sizes it sets
 * header->sizes instead, in which files have the first shape's until they have been read. */
cvd_status cvd_header_choose_shape(cvd_call_header *header, const cvd_call_descriptor *call,
                                   int max_batch, cvd_error *err);

/* Checks the shape that was sent for an input, and sets its `channels_last`. */
cvd_status cvd_input_check_layout(const cvd_port *port, const cvd_shape *sent,
                                  cvd_sent_input *input, cvd_error *err);

/* Whether it is the declared shape, in which CVD_BATCH stands for any size. */
bool cvd_shape_fits(const cvd_shape *sent, cvd_shape declared);
