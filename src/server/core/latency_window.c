#include "server/core/latency_window.h"

#include "base/arith.h"

#include <math.h>
#include <string.h>

enum { NS_PER_S = 1000000000, BINS_PER_OCTAVE = 1 << CVD_WINDOW_FRACTION_BITS };

static int bin_of(int64_t duration_ns)
{
    const int64_t longest_ns = (INT64_C(1) << CVD_WINDOW_RANGE_BITS) - 1;
    const uint64_t ns = (uint64_t)cvd_min(cvd_max(duration_ns, 0), longest_ns);
    const int shift = 63 - __builtin_clzll(ns | BINS_PER_OCTAVE) - CVD_WINDOW_FRACTION_BITS;
    return shift * BINS_PER_OCTAVE + (int)(ns >> shift);
}

static double middle_of_bin_s(int bin)
{
    const int shift = (int)cvd_max(bin / BINS_PER_OCTAVE - 1, 0);
    const int64_t width_ns = INT64_C(1) << shift;
    const int64_t first_ns = (bin - shift * BINS_PER_OCTAVE) * width_ns;
    return ((double)first_ns + (double)(width_ns - 1) / 2) / NS_PER_S;
}

void cvd_latency_window_add(cvd_latency_window *window, int64_t now_ns, int64_t duration_ns)
{
    const int64_t second = now_ns / NS_PER_S, row = second % CVD_WINDOW_SECONDS;
    if (window->seconds[row] != second) {
        window->seconds[row] = second;
        memset(window->counts[row], 0, sizeof window->counts[row]);
    }
    window->counts[row][bin_of(duration_ns)]++;
}

void cvd_latency_window_quantiles(const cvd_latency_window *window, int64_t now_ns,
                                  const double *fractions, double *out_s, size_t count)
{
    uint64_t merged[CVD_WINDOW_BINS] = {0}, total = 0;
    for (int row = 0; row < CVD_WINDOW_SECONDS; row++) {
        if (now_ns / NS_PER_S - window->seconds[row] >= CVD_WINDOW_SECONDS)
            continue;
        for (int bin = 0; bin < CVD_WINDOW_BINS; bin++) {
            merged[bin] += window->counts[row][bin];
            total += window->counts[row][bin];
        }
    }
    int bin = 0;
    uint64_t through_bin = merged[0];
    for (size_t i = 0; i < count; i++) {
        while (bin + 1 < CVD_WINDOW_BINS && (double)through_bin < fractions[i] * (double)total)
            through_bin += merged[++bin];
        out_s[i] = total ? middle_of_bin_s(bin) : NAN;
    }
}
