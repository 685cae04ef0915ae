/* checkpoint.h: lets long work ask, between its parts, whether anyone still wants the result. */
#pragma once

#include "base/error.h"

/* A zeroed checkpoint always passes. `check` runs on the thread that does the work, and a failure
 * from it ends the work with that error. */
typedef struct {
    cvd_status (*check)(void *context, cvd_error *err);
    void *context;
} cvd_checkpoint;

static inline cvd_status cvd_checkpoint_pass(cvd_checkpoint checkpoint, cvd_error *err)
{
    return checkpoint.check ? checkpoint.check(checkpoint.context, err) : CVD_OK;
}
