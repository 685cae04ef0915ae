#include "formats/samples/outliers.h"

#include "base/arith.h"
#include "base/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    OUTLIER_FACTOR = 4,
    MARKED_AT_MOST_ONE_IN = 10,
    DROPPED_AT_MOST_ONE_IN = 50,
    MOST_NAMED = 5
};

typedef struct {
    cvd_sample_folder *samples;
    const cvd_graph *graph;
    float *peaks;     /* scratch: each row's largest magnitude */
    bool *is_outlier; /* by row */
    int outlier_count;
} outlier_search;

static size_t row_elements(const outlier_search *s, int input)
{
    return (size_t)cvd_shape_elements(&s->graph->inputs[input].shape);
}

static float *row_of(const outlier_search *s, int input, int row)
{
    return s->samples->inputs[input] + (size_t)row * row_elements(s, input);
}

static float peak_of(const outlier_search *s, int input, int row)
{
    const float *values = row_of(s, input, row);
    float peak = 0;
    for (size_t i = row_elements(s, input); i-- > 0;)
        peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
    return peak;
}

static int largest_first(const void *left, const void *right)
{
    const float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

/* If most samples are all zeros, none is marked, since the others are the only data there is. */
static void mark_outliers(outlier_search *s, int input)
{
    const int rows = s->samples->rows;
    for (int row = 0; row < rows; row++)
        s->peaks[row] = peak_of(s, input, row);
    qsort(s->peaks, (size_t)rows, sizeof *s->peaks, largest_first);
    const double usual = s->peaks[rows / MARKED_AT_MOST_ONE_IN];
    const char *origin = s->samples->origins[input].data;
    for (int row = 0; usual > 0 && row < rows; row++, origin += strlen(origin) + 1) {
        const double peak = peak_of(s, input, row);
        if (s->is_outlier[row] || peak <= OUTLIER_FACTOR * usual)
            continue;
        s->is_outlier[row] = true;
        if (s->outlier_count++ < MOST_NAMED)
            cvd_log_warning("%s is wild: it reaches %.4g, and nine tenths of the samples only %.4g",
                            origin, peak, usual);
    }
}

static void drop_outliers(const outlier_search *s)
{
    int kept = 0;
    for (int row = 0; row < s->samples->rows; row++) {
        if (s->is_outlier[row])
            continue;
        for (int i = 0; i < s->graph->input_count; i++)
            memmove(row_of(s, i, kept), row_of(s, i, row), row_elements(s, i) * sizeof(float));
        kept++;
    }
    s->samples->rows = kept;
}

static void drop_outliers_if_rare(const outlier_search *s)
{
    const int rows = s->samples->rows;
    if (s->outlier_count > cvd_max(rows / DROPPED_AT_MOST_ONE_IN, 1)) {
        cvd_log_warning("keeping the wild samples, as %d of %d are too many for a slip; they "
                        "coarsen the scales for the rest",
                        s->outlier_count, rows);
    } else if (s->outlier_count > 0) {
        cvd_log_warning("leaving out the wild samples, %d of %d; inputs like them will saturate",
                        s->outlier_count, rows);
        drop_outliers(s);
    }
}

static void warn_if_constant(const outlier_search *s, int input)
{
    const size_t later_bytes =
        (size_t)(s->samples->rows - 1) * row_elements(s, input) * sizeof(float);
    if (later_bytes > 0 && memcmp(row_of(s, input, 0), row_of(s, input, 1), later_bytes) == 0)
        cvd_log_warning("input %s is the same in every sample, so the scales and the errors hold "
                        "for that value alone",
                        s->graph->inputs[input].name);
}

cvd_status cvd_sample_folder_drop_outliers(cvd_sample_folder *samples, const cvd_graph *graph,
                                           cvd_error *err)
{
    if (samples->rows == 0)
        return CVD_OK;
    outlier_search s = {.samples = samples,
                        .graph = graph,
                        .peaks = calloc((size_t)samples->rows, sizeof *s.peaks),
                        .is_outlier = calloc((size_t)samples->rows, sizeof *s.is_outlier)};
    const bool ok = s.peaks && s.is_outlier;
    if (ok) {
        for (int i = 0; i < graph->input_count; i++)
            mark_outliers(&s, i);
        drop_outliers_if_rare(&s);
        for (int i = 0; i < graph->input_count; i++)
            warn_if_constant(&s, i);
    }
    free(s.peaks);
    free(s.is_outlier);
    return ok ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of memory for screening the samples");
}
