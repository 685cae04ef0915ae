/* preprocessing_report.h: tells a caller what was done to a file on its way into the network. */
#pragma once

#include "formats/samples/sample.h"

/* Appends one JSON object of a reply's `preprocessing`. The name may be empty. */
void cvd_report_preprocessing(cvd_text *out, const char *file_name, const cvd_sample *sample,
                              const cvd_port *input);
