/* outliers.h: finds the samples that would mislead a calibration. */
#pragma once

#include "formats/samples/folder.h"

/* A wild sample's largest number is over four times what nine tenths of the samples stay within.
 * One, or up to a fiftieth of them, count as slips and are taken out; more are part of the data.
 * Warnings name them either way, and any input that never varies. */
cvd_status cvd_sample_folder_screen(cvd_sample_folder *samples, const cvd_graph *graph,
                                    cvd_error *err);
