#include "engine/sizes/size_tally.h"

#include <stdlib.h>
#include <string.h>

void cvd_size_tally_add(cvd_size_tally *tally, const char *name)
{
    /* A name that is too long keeps its end, where the sizes are, and starts at a whole character.
     */
    const size_t room = sizeof tally->places[0].count.name - 1, length = strlen(name);
    for (name += length > room ? length - room : 0; (*name & 0xc0) == 0x80;)
        name++;
    int rarest = 0;
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < CVD_TALLIED_SIZES; i++) {
        cvd_size_count *count = &tally->places[i].count;
        if (strcmp(count->name, name) == 0) {
            count->requests++;
            return;
        }
        if (count->requests + tally->places[i].inherited < least) {
            least = count->requests + tally->places[i].inherited;
            rarest = i;
        }
    }
    tally->places[rarest].inherited = least;
    tally->places[rarest].count.requests = 1;
    memcpy(tally->places[rarest].count.name, name, strlen(name) + 1);
}

static int most_first(const void *left, const void *right)
{
    const cvd_size_count *a = left, *b = right;
    return a->requests == b->requests  ? strcmp(a->name, b->name)
           : a->requests > b->requests ? -1
                                       : 1;
}

void cvd_size_tally_read(const cvd_size_tally *tally, cvd_size_report *out)
{
    cvd_size_count counts[CVD_TALLIED_SIZES];
    for (int i = 0; i < CVD_TALLIED_SIZES; i++)
        counts[i] = tally->places[i].count;
    qsort(counts, CVD_TALLIED_SIZES, sizeof *counts, most_first);
    for (int i = 0; i < CVD_REPORTED_SIZES && counts[i].requests > 0; i++)
        out->commonest[out->commonest_count++] = counts[i];
}
