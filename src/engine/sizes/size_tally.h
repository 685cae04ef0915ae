/* size_tally.h: finds the commonest sizes in bounded memory, by the Space-Saving algorithm. Its
 * owner locks it. */
#pragma once

#include "engine/sizes/size_cache.h"

enum { CVD_TALLIED_SIZES = 64 };

/* It starts zeroed. */
typedef struct {
    struct {
        cvd_size_count count;
        uint64_t inherited; /* from the size whose place it took */
    } places[CVD_TALLIED_SIZES];
} cvd_size_tally;

void cvd_size_tally_add(cvd_size_tally *tally, const char *name);
/* Fills in the commonest. A count leaves out what came before the size last got its place. */
void cvd_size_tally_read(const cvd_size_tally *tally, cvd_size_report *out);
