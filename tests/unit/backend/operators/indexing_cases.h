/* indexing_cases.h: rows for loop_nest_cases.c, of the operators that index and sample. */
#pragma once

#include "graph/build/builder.h"

void gathers_from_tables(cvd_builder *b);
void scatters_of_floats(cvd_builder *b);
void scatters_of_integers(cvd_builder *b);
void cumulative_sums(cvd_builder *b);
void grid_samples(cvd_builder *b);
void deformable_convs(cvd_builder *b);
void roi_aligns(cvd_builder *b);
