/* latency_window.h: quantiles of the durations of the last minute, within 0.8%, in bounded memory.
 * It starts zeroed. Its owner does the locking and supplies the clock. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CVD_WINDOW_SECONDS = 60,
    /* A duration is kept as its 7 leading bits, up to 2^42 ns (73 minutes). */
    CVD_WINDOW_FRACTION_BITS = 6,
    CVD_WINDOW_RANGE_BITS = 42,
    CVD_WINDOW_OCTAVES = CVD_WINDOW_RANGE_BITS - CVD_WINDOW_FRACTION_BITS + 1,
    CVD_OCTAVE_BINS = 1 << CVD_WINDOW_FRACTION_BITS,
};

/* A model's durations span few octaves, and a server may have hundreds of models, so an octave is
 * allocated for its first duration. */
typedef struct {
    int64_t seconds[CVD_WINDOW_SECONDS]; /* the second of the clock that each row counts */
    uint32_t (*octaves[CVD_WINDOW_OCTAVES])[CVD_OCTAVE_BINS]; /* each has a row per second */
} cvd_latency_window;

void cvd_latency_window_free(cvd_latency_window *window); /* leaves it empty */
void cvd_latency_window_add(cvd_latency_window *window, int64_t now_ns, int64_t duration_ns);

/* For each of the rising fractions, the smallest duration that at least that share of the present
 * second and the 59 before it did not exceed. NaN if there were none. */
void cvd_latency_window_quantiles(const cvd_latency_window *window, int64_t now_ns,
                                  const double *fractions, double *out_s, size_t count);
