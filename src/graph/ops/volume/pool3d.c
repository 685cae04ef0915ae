/* pool3d: as max_pool and avg_pool, through volumes (graph/depth.h). */
#include "graph/ops/volume/volume.h"

#include <math.h>

static const char *const modes[] = {"max", "average", "average_with_pad", NULL};

static cvd_status infer(const cvd_operation *operation, const cvd_shape *input, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    return cvd_volume_infer(operation, CVD_OP_MAX_POOL, input, output, err);
}

static cvd_effect effect_of(const cvd_operation *operation, const float *weights)
{
    (void)weights;
    return operation->pool.mode == CVD_POOL_MAX ? CVD_MOVES : CVD_AVERAGES;
}

static double terms(const cvd_operands *x)
{
    return (double)cvd_volume_taps(x->operation);
}

static double gain(const cvd_operation *operation, double taps)
{
    return operation->pool.mode == CVD_POOL_MAX ? 1 : cvd_gain_of_mean(operation, taps);
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_operation *operation = x->operation;
    const int64_t taps = cvd_volume_taps(operation), width = x->input_dims[0][CVD_W];
    double largest = -INFINITY, sum = 0, pixels = 0;
    for (int64_t i = 0; i < taps; i++) {
        cvd_point tap = at;
        if (!cvd_volume_tap(&operation->pool.window, &operation->pool.depth, width, i, &tap))
            continue;
        const double value = x->read(x, 0, tap);
        largest = value > largest || isnan(value) ? value : largest;
        sum += value;
        pixels++;
    }
    if (operation->pool.mode == CVD_POOL_MAX)
        return largest;
    return sum / (operation->pool.mode == CVD_POOL_MEAN ? pixels : (double)taps);
}

const cvd_operator cvd_op_pool3d = {
    .name = "pool3d",
    .attributes = {{CVD_ATTRIBUTE("mode", CHOICE, pool.mode), .words = modes},
                   {CVD_ATTRIBUTE("kernel", WINDOW, pool.window), .required = true, .initial = 1},
                   CVD_DEPTH_ATTRIBUTES(pool)},
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect_of = effect_of},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .terms = terms,
    .reference = reference,
    .gain = gain,
};
