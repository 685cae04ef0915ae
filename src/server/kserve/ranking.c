#include "server/kserve/ranking.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    int64_t score, index;
} whole_class;

static int best_first(const void *left, const void *right)
{
    const whole_class *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static bool rank_integers(const cvd_output *output, int64_t first, int64_t classes, cvd_class *best,
                          int64_t wanted)
{
    whole_class *all = calloc((size_t)classes, sizeof *all);
    if (!all)
        return false;
    for (int64_t i = 0; i < classes; i++)
        all[i] = (whole_class){cvd_dense_integer(output->data, output->type, first + i), i};
    qsort(all, (size_t)classes, sizeof *all, best_first);
    for (int64_t i = 0; i < wanted; i++)
        best[i] = (cvd_class){(float)all[i].score, all[i].index};
    free(all);
    return true;
}

bool cvd_output_top_k(const cvd_output *output, int64_t first, int64_t classes, cvd_class *best,
                      int64_t wanted)
{
    if (wanted == 0)
        return true;
    if (cvd_type_storage(output->type) == CVD_STORED_INT64)
        return rank_integers(output, first, classes, best, wanted);
    float *room = NULL;
    if (output->type != CVD_TYPE_FLOAT && !(room = calloc((size_t)classes, sizeof *room)))
        return false;
    cvd_top_k(cvd_output_floats(output, first, classes, room), classes, best, wanted);
    free(room);
    return true;
}

void cvd_output_append_score(cvd_text *out, const cvd_output *output, int64_t index)
{
    if (cvd_type_is_integer(output->type))
        cvd_text_printf(out, "%" PRId64, cvd_dense_integer(output->data, output->type, index));
    else
        cvd_text_printf(out, "%f", (double)cvd_dense_float(output->data, output->type, index));
}
