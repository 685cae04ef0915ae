/* What ports own and refuse, and how hidden outputs are tied to the others. */
#include "graph/graph.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void cvd_port_release(cvd_port *port)
{
    free(port->name);
    free(port->pixel_gain);
    free(port->pixel_bias);
    free(port->counted_by);
    free(port->checks);
}

bool cvd_port_frame(const cvd_port *input, cvd_frame *out)
{
    return cvd_type_holds_pixels(input->type) && !cvd_port_is_empty(input) &&
           cvd_frame_of(&input->shape, &input->preprocessing, out);
}

cvd_status cvd_port_check_pixels(const cvd_port *input, cvd_error *err)
{
    if (input->preprocessing.range != CVD_RANGE_UNKNOWN)
        return CVD_OK;
    cvd_frame frame;
    const bool is_picture = cvd_port_frame(input, &frame);
    cvd_error_set(err, CVD_EINVAL,
                  "the model takes floats and does not say in what range, so photographs and "
                  "UINT8 data are refused; run convd with what it was trained on: "
                  "--preprocess unit (0 to 1), --preprocess signed (-1 to 1), "
                  "--preprocess raw (0 to 255)%s",
                  is_picture ? ", --preprocess imagenet (torchvision, timm), --preprocess caffe, "
                               "--preprocess yolo, --preprocess yolox, or --scale, --mean and "
                               "--std"
                             : "");
    return cvd_blame(err, CVD_CAUSE_PIXEL_RANGE);
}

int cvd_graph_find_count(const cvd_graph *graph, const cvd_port *output)
{
    for (int i = 0; output->counted_by && i < graph->output_count; i++)
        if (strcmp(graph->outputs[i].name, output->counted_by) == 0)
            return i;
    return -1;
}

static cvd_status link_count(const cvd_graph *graph, const cvd_port *output, bool *hidden,
                             cvd_error *err)
{
    const int index = cvd_graph_find_count(graph, output), axis = output->counted_axis;
    const cvd_port *count = index < 0 ? NULL : &graph->outputs[index];
    if (!count || count->counted_by || count->type != CVD_TYPE_INT64 ||
        cvd_shape_elements(&count->shape) != 1)
        return cvd_fail(err, CVD_EINVAL, "its count \"%.100s\" must be an output of one INT64",
                        output->counted_by);
    if (axis < 0 || axis >= output->shape.rank || output->shape.dims[axis] == CVD_BATCH)
        return cvd_fail(err, CVD_EINVAL, "axis %d of shape %s cannot be counted", axis,
                        cvd_shape_format(&output->shape).text);
    hidden[index] = true;
    return CVD_OK;
}

static cvd_status verify_checks(const cvd_port *output, cvd_error *err)
{
    int64_t messages = 0;
    for (const char *at = output->checks; *at; at++)
        messages += *at == '\n';
    if (output->type != CVD_TYPE_BOOL || messages != cvd_shape_elements(&output->shape))
        return cvd_fail(err, CVD_EINVAL,
                        "it has %" PRId64 " checks, so it must be as many elements of BOOL",
                        messages);
    return CVD_OK;
}

cvd_status cvd_graph_link_outputs(cvd_graph *graph, cvd_error *err)
{
    bool hidden[CVD_MAX_PORTS] = {false};
    for (int i = 0; i < graph->output_count; i++) {
        const cvd_port *output = &graph->outputs[i];
        hidden[i] |= output->checks != NULL;
        if ((output->counted_by && link_count(graph, output, hidden, err)) ||
            (output->checks && verify_checks(output, err)))
            return cvd_wrap(err, "output %s", output->name);
    }
    graph->hidden_output_count = 0;
    for (int i = 0; i < graph->output_count; i++) {
        if (hidden[i] ? i == 0 : graph->hidden_output_count > 0)
            return cvd_fail(err, CVD_EINVAL,
                            "output %s: counts and checks must follow the outputs that callers get",
                            graph->outputs[i].name);
        graph->hidden_output_count += hidden[i];
    }
    return CVD_OK;
}
