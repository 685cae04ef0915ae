#include "server/core/latency_window.h"

#include "base/arith.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NS_PER_S = 1000000000, BINS = CVD_WINDOW_OCTAVES * CVD_OCTAVE_BINS };

static int bin_of(int64_t duration_ns)
{
    const int64_t longest_ns = (INT64_C(1) << CVD_WINDOW_RANGE_BITS) - 1;
    const uint64_t ns = (uint64_t)cvd_min(cvd_max(duration_ns, 0), longest_ns);
    const int shift = 63 - __builtin_clzll(ns | CVD_OCTAVE_BINS) - CVD_WINDOW_FRACTION_BITS;
    return shift * CVD_OCTAVE_BINS + (int)(ns >> shift);
}

static double middle_of_bin_s(int bin)
{
    const int shift = (int)cvd_max(bin / CVD_OCTAVE_BINS - 1, 0);
    const int64_t width_ns = INT64_C(1) << shift;
    const int64_t first_ns = (bin - shift * CVD_OCTAVE_BINS) * width_ns;
    return ((double)first_ns + (double)(width_ns - 1) / 2) / NS_PER_S;
}

void cvd_latency_window_free(cvd_latency_window *window)
{
    for (int octave = 0; octave < CVD_WINDOW_OCTAVES; octave++)
        free(window->octaves[octave]);
    *window = (cvd_latency_window){0};
}

void cvd_latency_window_add(cvd_latency_window *window, int64_t now_ns, int64_t duration_ns)
{
    const int64_t second = now_ns / NS_PER_S, row = second % CVD_WINDOW_SECONDS;
    if (window->seconds[row] != second) {
        window->seconds[row] = second;
        for (int octave = 0; octave < CVD_WINDOW_OCTAVES; octave++)
            if (window->octaves[octave])
                memset(window->octaves[octave][row], 0, sizeof **window->octaves);
    }
    const int bin = bin_of(duration_ns), octave = bin / CVD_OCTAVE_BINS;
    if (!window->octaves[octave])
        window->octaves[octave] = calloc(CVD_WINDOW_SECONDS, sizeof **window->octaves);
    if (window->octaves[octave])
        window->octaves[octave][row][bin % CVD_OCTAVE_BINS]++;
}

void cvd_latency_window_quantiles(const cvd_latency_window *window, int64_t now_ns,
                                  const double *fractions, double *out_s, size_t count)
{
    uint64_t merged[BINS] = {0}, total = 0;
    for (int row = 0; row < CVD_WINDOW_SECONDS; row++) {
        if (now_ns / NS_PER_S - window->seconds[row] >= CVD_WINDOW_SECONDS)
            continue;
        for (int octave = 0; octave < CVD_WINDOW_OCTAVES; octave++) {
            for (int bin = 0; window->octaves[octave] && bin < CVD_OCTAVE_BINS; bin++) {
                merged[octave * CVD_OCTAVE_BINS + bin] += window->octaves[octave][row][bin];
                total += window->octaves[octave][row][bin];
            }
        }
    }
    int bin = 0;
    uint64_t through_bin = merged[0];
    for (size_t i = 0; i < count; i++) {
        while (bin + 1 < BINS && (double)through_bin < fractions[i] * (double)total)
            through_bin += merged[++bin];
        out_s[i] = total ? middle_of_bin_s(bin) : NAN;
    }
}
