#include "calibrate/histogram.h"

#include "base/half.h"
#include "calibrate/significant_digits.h"

#include <float.h>
#include <math.h>

/* The clips that are tried go down from 2^HEADROOM_OCTAVES times the largest number. */
enum { HEADROOM_OCTAVES = 2, CLIPS_PER_OCTAVE = 16, CLIPS = 32 * CLIPS_PER_OCTAVE };

/* How much error a larger scale may add. It is a share of the rounding error alone, since one
 * clipped outlier can dominate the total. */
static const double SLACK = 0.05;

static double middle_of(int bin)
{
    return cvd_float_from_bits((uint32_t)bin << CVD_BIN_SHIFT | 1U << (CVD_BIN_SHIFT - 1));
}

void cvd_histogram_add(cvd_histogram *histogram, const float *sample, size_t count)
{
    uint32_t counts[CVD_BINS] = {0};
    float least = histogram->any ? histogram->least : INFINITY;
    float most = histogram->any ? histogram->most : -INFINITY;
    for (size_t i = 0; i < count; i++) {
        const uint32_t bin = (cvd_float_bits(sample[i]) & INT32_MAX) >> CVD_BIN_SHIFT;
        if (bin >= CVD_BINS)
            continue;
        counts[bin]++;
        least = sample[i] < least ? sample[i] : least;
        most = sample[i] > most ? sample[i] : most;
    }
    if (least > most)
        return;
    histogram->least = least;
    histogram->most = most;
    histogram->any = true;

    double squares = 0; /* bin 0 is the zeros, which every scale keeps exactly */
    for (int bin = 1; bin < CVD_BINS; bin++)
        squares += counts[bin] * middle_of(bin) * middle_of(bin);
    for (int bin = 1; squares > 0 && bin < CVD_BINS; bin++)
        histogram->weights[bin] += (float)(counts[bin] * middle_of(bin) * middle_of(bin) / squares);
}

/* Sums of the samples' relative squared errors. */
typedef struct {
    double rounding, total;
} squared_error;

/* The gaps of E4M3 are taken as growing smoothly, at their average of 0.092 times the number. */
static squared_error error_at(const cvd_histogram *histogram, double clip, cvd_function_kind kind)
{
    const double top = cvd_function_range(kind).most;
    squared_error sums = {0};
    for (int bin = 1; bin < CVD_BINS; bin++) {
        if (histogram->weights[bin] == 0)
            continue;
        const double steps = middle_of(bin) / clip * top, kept = fmin(steps, top);
        const double gap = kind == CVD_FN_QUANTISE_FP8 ? fmax(0.092 * kept, 0x1p-9) : 1;
        const double rounding = kept < gap / 2 ? kept * kept : gap * gap / 12;
        const double weight = histogram->weights[bin] / (steps * steps);
        sums.rounding += weight * rounding;
        sums.total += weight * (rounding + (steps - kept) * (steps - kept));
    }
    return sums;
}

static double clip_of(double largest, int index)
{
    return largest * exp2(HEADROOM_OCTAVES - (double)index / CLIPS_PER_OCTAVE);
}

float cvd_histogram_scale(const cvd_histogram *histogram, cvd_function_kind kind)
{
    const double largest = fmaxf(-histogram->least, histogram->most);
    if (largest == 0)
        return cvd_scale_reaching(0, kind);
    squared_error errors[CLIPS];
    int best = 0, first = 0;
    for (int i = 0; i < CLIPS; i++) {
        errors[i] = error_at(histogram, clip_of(largest, i), kind);
        best = errors[i].total < errors[best].total ? i : best;
    }
    while (first < best && errors[first].total > errors[best].total + SLACK * errors[best].rounding)
        first++;
    return cvd_scale_reaching(clip_of(largest, first), kind);
}

/* Any scale suits zeros. Others stay where neither a scale nor its inverse is subnormal. */
float cvd_scale_reaching(double largest, cvd_function_kind kind)
{
    const double top = cvd_function_range(kind).most;
    const double scale = largest > 0 ? fmax(fmin(largest, FLT_MAX / 2) / top, 1e-30) : 1 / top;
    return cvd_round_to_digits(scale, 4);
}
