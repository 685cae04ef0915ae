/* triton_statistics.h: the body of Triton's statistics extension. Safe to call from any thread. */
#pragma once

#include "server/core/model_registry.h"

/* Lists those of the entries that are ready. */
void cvd_statistics_write(cvd_text *out, cvd_registered_model *entries, size_t count);
