#include "common/epilogue.h"

/* Its kind is CVD_FAST_NONE if the function has no fast form. */
static cvd_fast_activation fast_form(cvd_function function)
{
    switch (function.kind) {
    case CVD_FN_SILU:
        return (cvd_fast_activation){CVD_FAST_SWISH, function.alpha / 2, 0, 0};
    case CVD_FN_GELU: /* a fit, which is off by 2.6e-5 at most */
        return (cvd_fast_activation){CVD_FAST_GELU, 0.797507884F, 0.037005646F, -0.000351516788F};
    case CVD_FN_GELU_TANH:
        return (cvd_fast_activation){CVD_FAST_GELU, 0.797884561F, 0.0356774081F, 0};
    case CVD_FN_HARD_SWISH:
        return (cvd_fast_activation){CVD_FAST_HARD, function.alpha, function.beta, 0};
    case CVD_FN_LEAKY_RELU: /* the gate's slope is so steep that it acts as a step */
        return (cvd_fast_activation){CVD_FAST_HARD, 0x1p126F, 0, function.alpha};
    default:
        return (cvd_fast_activation){CVD_FAST_NONE, 0, 0, 0};
    }
}

static bool has_activation(cvd_function function, cvd_precision precision)
{
    if (function.kind == CVD_FN_CLIP)
        return function.alpha <= function.beta;
    if (function.kind == CVD_FN_GELU) /* the fit is too coarse for fp32 */
        return precision != CVD_FP32;
    if (function.kind == CVD_FN_LEAKY_RELU && (function.alpha < 0 || function.alpha > 1))
        return false;
    return fast_form(function).kind != CVD_FAST_NONE;
}

cvd_epilogue cvd_gpu_epilogue_at(const cvd_step *step, int index)
{
    const cvd_epilogue_rules rules = {
        .has_activation = has_activation, .adds = true, .quantises = true};
    return cvd_epilogue_match(step, index, rules);
}

bool cvd_step_is_conv_and_epilogue(const cvd_step *step)
{
    return step->nodes[0].operation.op == CVD_OP_CONV &&
           cvd_gpu_epilogue_at(step, 0).next_node == step->node_count;
}

cvd_epilogue_args cvd_epilogue_args_of(const cvd_epilogue *epilogue)
{
    return (cvd_epilogue_args){fast_form(epilogue->activation), epilogue->least, epilogue->most};
}
