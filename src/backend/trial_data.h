/* trial_data.h: the host's half of a trial. It makes up inputs and weights for a step, and knows
 * what the reference gives for them at a sample of points. Read-only once made. */
#pragma once

#include "backend/reference.h"

typedef struct {
    int64_t offset;  /* in the output's memory, in elements */
    double expected; /* before any quantisation */
} cvd_sampled_output;

typedef struct {
    /* An input repeats `period` elements: floats as the reference takes them, and the same numbers
     * in the storage type. Each is followed by its own start again, for one pixel. */
    int64_t period;
    float *floats;
    void *stored;
    /* An output has samples, by rising offset, and their RMS. */
    cvd_sampled_output *samples;
    size_t sample_count;
    double rms;
} cvd_trial_value;

typedef struct {
    cvd_step step; /* with the weights below, and scales of its own */
    float *weights[CVD_MAX_NODES], *biases[CVD_MAX_NODES], *weight_scales[CVD_MAX_NODES];
    cvd_trial_value values[CVD_MAX_VALUES];
    double tolerance;
} cvd_trial_data;

/* Fills a zeroed *data, which the caller frees even after a failure. */
cvd_status cvd_trial_data_init(cvd_trial_data *data, const cvd_step *step, size_t samples,
                               uint64_t seed, cvd_error *err);
void cvd_trial_data_free(cvd_trial_data *data);

/* Writes `count` elements of an input's memory from `first` on. Every byte of the pitch padding is
 * 0xff, but for each element's lowest, which is nan_tag: so all padding is NaN. */
void cvd_trial_data_input(const cvd_trial_data *data, int value, int64_t first, int64_t count,
                          unsigned char nan_tag, void *to);
