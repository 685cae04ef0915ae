/* broken.h: the models of a setup that cannot be used, and how the user is told of them. */
#pragma once

#include "cli/models/setup.h"

/* Records the failure, and frees the model if it is still there. */
void cvd_mark_broken(cvd_loaded_model *loaded, const cvd_error *failure);
size_t cvd_count_broken(const cvd_setup *setup);

/* Logs each broken model's reason as an error. */
void cvd_log_broken(const cvd_setup *setup);

/* CVD_EXIT_DONE if none is broken. One model's reason becomes the error. Of several, the reasons
 * are logged and the error names them all. `advice` is appended to it. */
cvd_exit cvd_refuse_broken(const cvd_setup *setup, const char *advice, cvd_error *err);
