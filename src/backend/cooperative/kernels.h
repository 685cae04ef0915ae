/* kernels.h: the code behind the rows of table.h. */
#pragma once

#include "backend/cooperative/selection.h"
#include "backend/cooperative/suppression.h"
#include "backend/cooperative/table.h"

/* Why none of them can run the step; NULL if its operator's can. */
const char *cvd_cooperative_refusal(const cvd_step *step, const cvd_device *device);
