/* sample_screen.h: finds the samples that would mislead a calibration. */
#pragma once

#include "formats/sample_folder.h"

/* Takes out each wild sample, with a warning that names it: one whose largest number is over four
 * times what nine tenths of the samples stay within. Also warns of an input that never varies. */
cvd_status cvd_sample_folder_screen(cvd_sample_folder *samples, const cvd_graph *graph,
                                    cvd_error *err);
