/* max_pool and avg_pool. Both ignore the padding, so every window must hold a pixel. With
 * count_padding, an average divides by the window's size instead of by the pixels in it. */
#include "base/arith.h"
#include "graph/ops/window.h"

#include <math.h>

static bool every_window_holds_a_pixel(const cvd_window *window, int axis, int64_t extent)
{
    const int64_t stride = window->stride[axis], dilation = window->dilation[axis];
    const int64_t first_start = -window->pad_before[axis];
    const int64_t last_start =
        first_start + (cvd_window_outputs(window, axis, extent) - 1) * stride;
    /* A window that starts in the padding may end there, or step over a small image. */
    for (int64_t start = first_start; start < 0 && start <= last_start; start += stride) {
        const int64_t taps_skipped = cvd_ceil_div(-start, dilation);
        if (taps_skipped >= window->size[axis] || start + taps_skipped * dilation >= extent)
            return false;
    }
    return last_start < extent;
}

static cvd_status infer(const cvd_operation *operation, const cvd_shape *input, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    const cvd_window *window = &operation->pool.window;
    CVD_TRY(cvd_window_infer(window, input, output, err));
    for (int axis = 0; axis < 2; axis++)
        if (!every_window_holds_a_pixel(window, axis, input->dims[2 + axis]))
            return cvd_fail(err, CVD_EINVAL,
                            "padding the %s of input %s by %d and %d leaves a window of %d with "
                            "no pixel in it",
                            axis ? "width" : "height", cvd_shape_format(input).text,
                            window->pad_before[axis], window->pad_after[axis], window->size[axis]);
    return CVD_OK;
}

static void key(const cvd_operation *operation, cvd_text *out)
{
    cvd_window_key(&operation->pool.window, out);
    cvd_text_printf(out, "%s", operation->pool.count_padding ? " count_padding" : "");
}

static double terms(const cvd_operands *x)
{
    return (double)x->operation->pool.window.size[0] * x->operation->pool.window.size[1];
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_window *window = &x->operation->pool.window;
    double largest = -INFINITY, sum = 0, pixels = 0;
    for (int r = 0; r < window->size[0]; r++) {
        for (int s = 0; s < window->size[1]; s++) {
            cvd_point tap = at;
            if (!cvd_window_tap(window, x->input_dims[0], r, s, &tap))
                continue;
            const double value = x->read(x, 0, tap);
            largest = value > largest || isnan(value) ? value : largest;
            sum += value;
            pixels++;
        }
    }
    if (x->operation->op == CVD_OP_MAX_POOL)
        return largest;
    return sum / (x->operation->pool.count_padding ? terms(x) : pixels);
}

const cvd_operator cvd_op_max_pool = {
    .name = "max_pool",
    .attributes = {{CVD_ATTRIBUTE("kernel", WINDOW, pool.window), .required = true}},
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect = CVD_MOVES},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .reference = reference,
};

const cvd_operator cvd_op_avg_pool = {
    .name = "avg_pool",
    .attributes = {{CVD_ATTRIBUTE("kernel", WINDOW, pool.window), .required = true},
                   {CVD_ATTRIBUTE("count_include_pad", FLAG, pool.count_padding), .initial = 1}},
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect = CVD_AVERAGES},
    .infer = infer,
    .key = key,
    .is_never_negative = cvd_keeps_sign,
    .terms = terms,
    .reference = reference,
    .gain = cvd_gain_of_mean,
};
