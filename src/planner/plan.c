#include "planner/plan.h"

#include <stdlib.h>

cvd_step cvd_choice_step(const cvd_choice *choice)
{
    int tensors[CVD_MAX_VALUES];
    return cvd_step_from_layers(choice->graph, choice->layers, choice->layer_count, choice->batch,
                                choice->precision, tensors);
}

void cvd_plan_free(cvd_plan *plan)
{
    free(plan->choices);
    *plan = (cvd_plan){0};
}
