#include "graph/ops/window.h"

int64_t cvd_window_outputs(const cvd_window *window, int axis, int64_t extent)
{
    const int64_t span = (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
    const int64_t padded = extent + window->pad_before[axis] + window->pad_after[axis];
    return padded < span ? 0 : (padded - span) / window->stride[axis] + 1;
}

cvd_status cvd_check_image(const cvd_shape *input, cvd_error *err)
{
    if (input->rank != 4)
        return cvd_fail(err, CVD_EINVAL, "its input is %s, but it needs channels, height and width",
                        cvd_shape_format(input).text);
    return CVD_OK;
}

cvd_status cvd_window_infer(const cvd_window *window, const cvd_shape *input, cvd_shape *output,
                            cvd_error *err)
{
    CVD_TRY(cvd_check_image(input, err));
    for (int axis = 0; axis < 2; axis++) {
        CVD_TRY(cvd_check_range("kernel", window->size[axis], 1, CVD_MAX_WINDOW, err));
        CVD_TRY(cvd_check_range("stride", window->stride[axis], 1, CVD_MAX_WINDOW, err));
        CVD_TRY(cvd_check_range("dilation", window->dilation[axis], 1, CVD_MAX_WINDOW, err));
        CVD_TRY(cvd_check_range("pad", window->pad_before[axis], 0, CVD_MAX_WINDOW, err));
        CVD_TRY(cvd_check_range("pad", window->pad_after[axis], 0, CVD_MAX_WINDOW, err));
        output->dims[2 + axis] = cvd_window_outputs(window, axis, input->dims[2 + axis]);
        if (output->dims[2 + axis] == 0)
            return cvd_fail(err, CVD_EINVAL,
                            "a kernel of %d with dilation %d does not fit the %s of input %s, "
                            "padded by %d and %d",
                            window->size[axis], window->dilation[axis], axis ? "width" : "height",
                            cvd_shape_format(input).text, window->pad_before[axis],
                            window->pad_after[axis]);
    }
    return CVD_OK;
}
