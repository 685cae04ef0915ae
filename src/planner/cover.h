/* cover.h: the cheapest set of groups that runs every layer once, but for those in no group. */
#pragma once

#include "planner/groups.h"

/* groups are as cvd_groups_list gives them, and costs[i] is INFINITY for one that cannot run. Fills
 * chosen (room for layer_count) with group indices in running order. A tie goes to unfused layers.
 * *chosen_count is 0 if there is no cover. */
cvd_status cvd_cover_choose(int layer_count, const cvd_group *groups, const double *costs,
                            int group_count, int *chosen, int *chosen_count, cvd_error *err);
