#include "graph/ops/selection/lines.h"

#include "graph/ops/nest.h"

#include <math.h>
#include <stdlib.h>

cvd_status cvd_check_settings(const cvd_shape *lines, const cvd_shape *settings, int count,
                              cvd_error *err)
{
    for (const cvd_shape *setting = settings; setting < settings + count; setting++)
        if (setting->dims[1] != 1 || cvd_line_count(lines) % cvd_line_count(setting) != 0)
            return cvd_fail(err, CVD_EINVAL, "a setting of shape %s does not suit shape %s",
                            cvd_shape_format(setting).text, cvd_shape_format(lines).text);
    return CVD_OK;
}

static int64_t all_lines(const cvd_operands *x, int input)
{
    return x->input_dims[input][CVD_N] * cvd_lines_per_image(x, input);
}

double cvd_read_setting(const cvd_operands *x, int input, int64_t line)
{
    return cvd_read_pixel(x, input, line * all_lines(x, input) / all_lines(x, 0), 0);
}

int64_t cvd_read_count(const cvd_operands *x, int input, int64_t line, int64_t most)
{
    return (int64_t)fmin(fmax(cvd_read_setting(x, input, line), 0), (double)most);
}

static int compare(const cvd_ranked *a, const cvd_ranked *b, int direction)
{
    const int by_value = isnan(a->value) || isnan(b->value)
                             ? !!isnan(a->value) - !!isnan(b->value)
                             : (a->value > b->value) - (a->value < b->value);
    return by_value ? direction * by_value : (a->index > b->index) - (a->index < b->index);
}

static int smallest_first(const void *a, const void *b)
{
    return compare(a, b, 1);
}

static int largest_first(const void *a, const void *b)
{
    return compare(a, b, -1);
}

cvd_ranked *cvd_rank_line(const cvd_operands *x, int64_t line, int64_t count, bool ascending)
{
    const int64_t length = x->input_dims[0][CVD_C];
    cvd_ranked *ranked = calloc((size_t)length, sizeof *ranked);
    if (!ranked)
        return NULL;
    for (int64_t i = 0; i < length; i++)
        ranked[i] = (cvd_ranked){cvd_read_pixel(x, 0, line, i), i};
    qsort(ranked, (size_t)count, sizeof *ranked, ascending ? smallest_first : largest_first);
    return ranked;
}
