/* timing.h: how long plans and steps take on the device, with no request, slot or worker. */
#pragma once

#include "tune/tuner.h"

/* seconds[i] receives the median time of plans[i], from seeded random input that is already on
 * the device. */
cvd_status cvd_time_plans(cvd_device *device, const cvd_tuning_job *job, const cvd_plan *plans,
                          double *seconds, cvd_error *err);

/* The median time of one launch, among up to ten dependent ones in a program. */
cvd_status cvd_time_choice(cvd_device *device, const cvd_choice *choice, double *seconds,
                           cvd_error *err);
