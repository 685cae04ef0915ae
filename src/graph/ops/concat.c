/* concat: its inputs side by side. If `run` is 0 it joins their channels. Otherwise the output's
 * pixels form runs of that length, and each input gives its share of every run. */
#include "graph/ops/nest.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const int64_t run = operation->concat.run;
    const int64_t channels = output->dims[1], pixels = cvd_shape_elements(output) / channels;
    bool fits = run == 0 || pixels % run == 0;
    int64_t total = 0;
    for (int i = 0; fits && i < input_count; i++) {
        const int64_t own_channels = inputs[i].dims[1];
        const int64_t own_pixels = cvd_shape_elements(&inputs[i]) / own_channels;
        fits = run ? own_channels == channels && own_pixels % (pixels / run) == 0
                   : own_pixels == pixels;
        total += run ? own_pixels : own_channels;
    }
    if (!fits || total != (run ? pixels : channels))
        return cvd_fail(err, CVD_EINVAL, "its inputs do not add up to its shape");
    return CVD_OK;
}

static int64_t pixels_in(const int64_t *dims)
{
    return dims[CVD_N] * dims[CVD_H] * dims[CVD_W];
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const int64_t run = x->operation->concat.run, pixel = cvd_pixel_of(x->output_dims, at);
    int64_t place = run ? pixel % run : at.c;
    for (int i = 0;; i++) {
        const int64_t share = run ? pixels_in(x->input_dims[i]) / (pixels_in(x->output_dims) / run)
                                  : x->input_dims[i][CVD_C];
        if (place < share)
            return run ? cvd_read_pixel(x, i, pixel / run * share + place, at.c)
                       : cvd_read_pixel(x, i, pixel, place);
        place -= share;
    }
}

const cvd_operator cvd_op_concat = {
    .name = "concat",
    .attributes = {{CVD_ATTRIBUTE("run", INT, concat.run)}},
    .least_inputs = 1,
    .most_inputs = CVD_MAX_LAYER_INPUTS,
    .shape_is_given = true,
    .numerics = {.effect = CVD_MOVES, .mixes_types = true},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .reference = reference,
};
