/* multipart.h: the body of a predict request, which is one file or a multipart form of files. */
#pragma once

#include "server/kserve/prediction.h"

/* Adds each file to the prediction. The graph is that of any of the model's shapes. */
cvd_status cvd_read_uploaded_files(cvd_prediction *prediction, const cvd_graph *graph,
                                   const char *body, size_t length, cvd_error *err);
