#include "graph/ops/volume/volume.h"

#include <inttypes.h>

static cvd_status check_depth(cvd_operation flat, const cvd_depth *depth, const cvd_shape *input,
                              cvd_error *err)
{
    *cvd_operation_window(&flat) = (cvd_window){{depth->size, 1},
                                                {depth->stride, 1},
                                                {depth->dilation, 1},
                                                {depth->pad_before, 0},
                                                {depth->pad_after, 0}};
    cvd_shape column = {4, {input->dims[0], input->dims[1], depth->planes, 1}}, output = column;
    return cvd_operator_of(flat.op)->infer(&flat, &column, 1, &output, err)
               ? cvd_wrap(err, "taking its depth as a height")
               : CVD_OK;
}

cvd_status cvd_volume_infer(const cvd_operation *operation, cvd_op flat, const cvd_shape *input,
                            cvd_shape *output, cvd_error *err)
{
    const cvd_depth *depth = cvd_operation_depth(operation);
    CVD_TRY(cvd_check_image(input, err));
    const int64_t lines = (int64_t)depth->planes * depth->height;
    if (depth->planes < 1 || depth->height < 1 || input->dims[2] % lines != 0)
        return cvd_fail(err, CVD_EINVAL,
                        "the %" PRId64 " lines of its input are not volumes of depth %d and "
                        "height %d",
                        input->dims[2], depth->planes, depth->height);
    cvd_operation on_plane = *operation;
    on_plane.op = flat;
    cvd_shape plane = *input;
    plane.dims[2] = depth->height;
    CVD_TRY(cvd_operator_of(flat)->infer(&on_plane, &plane, 1, output, err));
    CVD_TRY(check_depth(on_plane, depth, input, err));
    output->dims[2] *= input->dims[2] / lines * cvd_depth_outputs(depth);
    return CVD_OK;
}

int64_t cvd_volume_taps(const cvd_operation *operation)
{
    const int *size = cvd_operation_window(operation)->size;
    return (int64_t)cvd_operation_depth(operation)->size * size[0] * size[1];
}

bool cvd_volume_tap(const cvd_window *window, const cvd_depth *depth, int64_t width, int64_t tap,
                    cvd_point *at)
{
    const int64_t height = cvd_window_outputs(window, 0, depth->height);
    const int64_t plane = at->h / height, planes = cvd_depth_outputs(depth);
    const int64_t row = tap / window->size[1], t = row / window->size[0];
    const int64_t d = plane % planes * depth->stride - depth->pad_before + t * depth->dilation;
    const int64_t dims[CVD_VIEW_RANK] = {[CVD_H] = depth->height, [CVD_W] = width};
    at->h %= height;
    const bool inside =
        cvd_window_tap(window, dims, row % window->size[0], tap % window->size[1], at);
    at->h += (plane / planes * depth->planes + d) * depth->height;
    return inside && d >= 0 && d < depth->planes;
}
