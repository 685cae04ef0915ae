#include "plan/code_ending.h"

cvd_code_ending cvd_code_ending_of(const cvd_step *step, const cvd_ending *ending, cvd_dtype input)
{
    const cvd_view *y = &step->values[ending->output].view;
    const cvd_view *residual =
        ending->residual == CVD_NO_VALUE ? y : &step->values[ending->residual].view;
    const bool curved = ending->curve.kind != CVD_CURVE_NONE;
    cvd_code_ending codes = {.output = y->type,
                             .residual = residual->type,
                             .before_curve = curved ? 1 : 1 / y->scale,
                             .after_curve = curved ? 1 / y->scale : 1,
                             .residual_gain = residual->scale / y->scale,
                             .least = ending->least / y->scale,
                             .most = ending->most / y->scale,
                             .floors = y->type == CVD_F8 && ending->least == 0};
    cvd_code_range range = {-INFINITY, INFINITY};
    if (cvd_dtype_is_code(y->type))
        range = cvd_function_codes(cvd_coding_rounding((cvd_coding){y->type, 1}).kind);
    codes.clamps = (codes.least > range.least && !codes.floors) || codes.most < range.most;
    const bool as_relu = input == CVD_U8 ? ending->least <= 0 : input == CVD_F8 && codes.floors;
    codes.plain =
        as_relu && y->type == input && residual->type == input && !curved && isinf(ending->most);
    return codes;
}
