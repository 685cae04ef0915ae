/* new_size.h: builds, plans and binds a model's shape for sizes that were not tuned. */
#pragma once

#include "engine/instance.h"
#include "tune/size_planner.h"

/* For a model that has just been planned. It gives the planner the model's plans, and makes room
 * for one row of the largest size. */
cvd_status cvd_new_size_provide(cvd_instance *first, cvd_size_planner *planner, cvd_error *err);

/* As cvd_instance_add_shape, for every batch size up to most_rows that fits. */
cvd_status cvd_new_size_add(cvd_instance **out, cvd_instance *first,
                            const cvd_size_planner *planner, const cvd_shape *sizes, int most_rows,
                            cvd_error *err);
