#include "backend/algorithm.h"

#include "base/arith.h"

#include <stdlib.h>
#include <string.h>

bool cvd_algorithm_concerns(const cvd_algorithm *algorithm, const cvd_step *step)
{
    if (!(algorithm->ops >> step->nodes[0].operation.op & 1))
        return false;
    const cvd_operand_types takes = algorithm->takes;
    if (cvd_precision_is_quantised(step->precision))
        return !cvd_step_is_mixed(step) &&
               (takes == CVD_TAKES_QUANTISED || takes == CVD_TAKES_BOTH);
    if (cvd_step_is_mixed(step))
        return takes == CVD_TAKES_MIXED || takes == CVD_TAKES_UNQUANTISED;
    return takes != CVD_TAKES_QUANTISED && takes != CVD_TAKES_MIXED;
}

cvd_status cvd_launch_bind(cvd_launch *out, const cvd_candidate *candidate, const cvd_step *step,
                           const cvd_binding *binding, cvd_error *err)
{
    const cvd_algorithm *algorithm = candidate->algorithm;
    const size_t bytes =
        (size_t)cvd_round_up(cvd_max((int64_t)algorithm->state_bytes, 1), CVD_ALIGNMENT);
    *out = (cvd_launch){0};
    cvd_launch launch = {.algorithm = algorithm, .state = aligned_alloc(CVD_ALIGNMENT, bytes)};
    if (!launch.state)
        return cvd_fail(err, CVD_ENOMEM, "bind %s: out of host memory", algorithm->name);
    memset(launch.state, 0, bytes);
    if (algorithm->bind(launch.state, step, &candidate->config, binding, err)) {
        cvd_launch_unbind(&launch);
        return cvd_wrap(err, "bind %s %s", algorithm->name, candidate->config.text);
    }
    *out = launch;
    return CVD_OK;
}

void cvd_launch_unbind(cvd_launch *launch)
{
    if (launch->state && launch->algorithm->unbind)
        launch->algorithm->unbind(launch->state);
    free(launch->state);
    *launch = (cvd_launch){0};
}
