#include "tasks/top_k.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

static bool beats(float a, float b)
{
    return a > b || (isnan(a) && !isnan(b));
}

static int compare_classes(const void *left, const void *right)
{
    const cvd_class *a = left, *b = right;
    if (beats(a->score, b->score))
        return -1;
    if (beats(b->score, a->score))
        return 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Contenders collect in the second half, and whenever that is full the worse half is dropped. The
 * last of those kept is the score to beat, which soon turns most away at one comparison. */
void cvd_top_k(const float *scores, int64_t count, cvd_class *best, int64_t wanted)
{
    int64_t held = 0;
    bool sorted_once = false;
    for (int64_t i = 0; i < count; i++) {
        if (sorted_once && !beats(scores[i], best[wanted - 1].score))
            continue;
        best[held++] = (cvd_class){scores[i], i};
        if (held == 2 * wanted) {
            qsort(best, (size_t)held, sizeof *best, compare_classes);
            held = wanted;
            sorted_once = true;
        }
    }
    qsort(best, (size_t)held, sizeof *best, compare_classes);
}
