#include "common/quantised_epilogue.h"

cvd_quant_epilogue cvd_quant_epilogue_of(const cvd_step *step, const cvd_epilogue *epilogue,
                                         cvd_dtype input)
{
    const cvd_view *y = &step->values[epilogue->output].view;
    const cvd_view *residual =
        epilogue->residual == CVD_NO_VALUE ? y : &step->values[epilogue->residual].view;
    const bool curved = epilogue->curve.kind != CVD_CURVE_NONE;
    cvd_quant_epilogue quants = {.output = y->type,
                                 .residual = residual->type,
                                 .before_curve = curved ? 1 : 1 / y->scale,
                                 .after_curve = curved ? 1 / y->scale : 1,
                                 .residual_gain = residual->scale / y->scale,
                                 .least = epilogue->least / y->scale,
                                 .most = epilogue->most / y->scale,
                                 .floors = y->type == CVD_F8 && epilogue->least == 0};
    cvd_quant_range range = {-INFINITY, INFINITY};
    if (cvd_dtype_is_quantised(y->type))
        range = cvd_function_range(cvd_fake_quantiser((cvd_quantisation){y->type, 1}).kind);
    quants.clamps = (quants.least > range.least && !quants.floors) || quants.most < range.most;
    const bool as_relu = input == CVD_U8 ? epilogue->least <= 0 : input == CVD_F8 && quants.floors;
    quants.plain =
        as_relu && y->type == input && residual->type == input && !curved && isinf(epilogue->most);
    return quants;
}
