/* row.h: how one row of a request is laid out in host memory. Read-only once made. */
#pragma once

#include "backend/device.h"

/* One input's or output's part of a row. */
typedef struct {
    /* 1, unless the graph is not batched and has a first axis of its own; 0 for an empty port. */
    int images;
    size_t image_elements; /* C * H * W */
    cvd_type type;         /* outputs only: what egress writes */
    size_t offset_bytes;   /* an input's place in a slot, or an output's among a batch's outputs */
    size_t image_capacity_bytes; /* inputs only: the distance from one image to the next */
} cvd_row_part;

typedef struct {
    cvd_row_part *inputs, *outputs;
    int input_count, output_count;
    size_t slot_bytes;   /* all inputs, of any type; a multiple of CVD_ALIGNMENT */
    size_t output_bytes; /* all outputs of the largest batch */
} cvd_row_layout;

/* as_floats has every output written as FP32. On failure *out is zeroed. */
cvd_status cvd_row_layout_make(cvd_row_layout *out, const cvd_graph *graph, int largest_batch,
                               bool as_floats, cvd_error *err);
void cvd_row_layout_free(cvd_row_layout *layout); /* accepts a zeroed one */

static inline size_t cvd_row_part_elements(const cvd_row_part *part)
{
    return (size_t)part->images * part->image_elements;
}

static inline size_t cvd_row_output_bytes(const cvd_row_part *output)
{
    return cvd_row_part_elements(output) * cvd_type_bytes(output->type);
}

static inline size_t cvd_row_image_offset(const cvd_row_part *input, size_t image)
{
    return input->offset_bytes + image * input->image_capacity_bytes;
}

/* How the elements of one input were sent. */
typedef struct {
    cvd_type type;
    bool channels_last;
} cvd_input_form;

/* One row on its way to the device. */
typedef struct {
    const char *slot;
    const cvd_input_form *forms; /* by input */
    int halvings; /* of the slot and every offset in it, since its elements are narrower than floats
                   */
} cvd_staged_row;
