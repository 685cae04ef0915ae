/* outliers.h: finds the samples that would mislead a calibration. */
#pragma once

#include "formats/samples/folder.h"

/* An outlier's largest magnitude is far above that of most samples. Rare ones are taken for
 * mistakes and removed; frequent ones are part of the data, and stay. Warnings name them either
 * way, and any input that never varies. */
cvd_status cvd_sample_folder_drop_outliers(cvd_sample_folder *samples, const cvd_graph *graph,
                                           cvd_error *err);
