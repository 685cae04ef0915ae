/* batch.h: finds the batch factor in arrays of a file that writes its batch size out as a number.
 */
#pragma once

#include "graph/build/builder.h"

/* x has no batch factor, and `rows` is the file's batch size. If x is the same for every row when
 * the factor lies there, this gives the array of one row, with that factor. Otherwise it gives x.
 */
cvd_array *cvd_build_one_row(cvd_builder *b, cvd_array *x, cvd_batch_factor batch, int64_t rows);

/* A copy of the description with another batch factor, for which the caller has its own proof. */
cvd_array *cvd_build_with_batch(cvd_builder *b, const cvd_array *x, cvd_batch_factor batch);
