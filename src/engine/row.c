#include "engine/row.h"

#include "base/arith.h"

#include <stdlib.h>

static cvd_row_part part_of(const cvd_graph *graph, const cvd_port *port)
{
    const cvd_view view = cvd_tensor_view(graph, port->tensor, 1, CVD_FP32);
    return (cvd_row_part){
        .images = cvd_port_is_empty(port) ? 0 : (int)view.dims[CVD_N],
        .image_elements = (size_t)(view.dims[CVD_C] * view.dims[CVD_H] * view.dims[CVD_W]),
        .type = port->type,
        .image_capacity_bytes = cvd_row_capacity_bytes(&view),
    };
}

cvd_status cvd_row_layout_make(cvd_row_layout *out, const cvd_graph *graph, int largest_batch,
                               bool as_floats, cvd_error *err)
{
    *out = (cvd_row_layout){
        .inputs = calloc((size_t)graph->input_count, sizeof *out->inputs),
        .outputs = calloc((size_t)graph->output_count, sizeof *out->outputs),
        .input_count = graph->input_count,
        .output_count = graph->output_count,
    };
    if (!out->inputs || !out->outputs) {
        cvd_row_layout_free(out);
        return cvd_fail(err, CVD_ENOMEM, "lay out a row: out of host memory");
    }
    for (int i = 0; i < graph->input_count; i++) {
        cvd_row_part *input = &out->inputs[i];
        *input = part_of(graph, &graph->inputs[i]);
        input->offset_bytes = out->slot_bytes;
        out->slot_bytes = cvd_row_image_offset(input, (size_t)input->images);
    }
    if (out->slot_bytes == 0) /* staging has no empty parts */
        out->slot_bytes = CVD_ALIGNMENT;
    for (int i = 0; i < graph->output_count; i++) {
        cvd_row_part *output = &out->outputs[i];
        *output = part_of(graph, &graph->outputs[i]);
        output->type = as_floats ? CVD_TYPE_FLOAT : output->type;
        output->offset_bytes = out->output_bytes;
        out->output_bytes += (size_t)cvd_round_up(
            (int64_t)cvd_row_output_bytes(output) * largest_batch, CVD_ALIGNMENT);
    }
    return CVD_OK;
}

void cvd_row_layout_free(cvd_row_layout *layout)
{
    free(layout->inputs);
    free(layout->outputs);
    *layout = (cvd_row_layout){0};
}
