/* diagnostics.h: collects all that is wrong with a model, to report it at once. Starts zeroed. */
#pragma once

#include "base/text.h"

typedef struct {
    cvd_text texts; /* a cause and then a node for each, all NUL-terminated */
    size_t count;
} cvd_diagnostics;

/* Nodes with the same diagnostic are listed together. The node may be empty. */
void cvd_diagnose(cvd_diagnostics *diagnostics, const char *node, const char *format, ...)
    CVD_PRINTF(3);

/* CVD_OK if there are none. A list that is too long for an error goes to the log, and the error
 * then holds as much of it as fits. */
cvd_status cvd_diagnostics_report(const cvd_diagnostics *diagnostics, cvd_error *err);
void cvd_diagnostics_free(cvd_diagnostics *diagnostics);
