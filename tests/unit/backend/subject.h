/* subject.h: the device under test, and a step run on it with tensors that the test can change. */
#pragma once

#include "backend/device.h"
#include "backend/trial_data.h"

#include <check.h>

/* The CPU, opened on first use so that its threads start after Check's fork, unless a device was
 * set before. It stays open. */
cvd_device *subject_device(void);
void subject_set_device(cvd_device *device);

/* Leaves only the algorithm of this name, or all others if a '-' comes first. */
void subject_set_filter(const char *name);
bool subject_includes(const cvd_algorithm *algorithm);

bool subject_runs(cvd_precision precision);
bool subject_accepts(const cvd_algorithm *algorithm, const cvd_step *step);

/* Every included candidate for the step. The caller frees *out. */
size_t subject_candidates(const cvd_step *step, cvd_candidate **out);

/* Device memory holding these bytes; if `from` is NULL, NaN. The caller frees it. */
void *subject_upload(const void *from, size_t bytes);

/* Runs the candidate on the trial's inputs and gives the last node's output, pitch and all, in
 * host memory that the caller frees. */
void *subject_run(const cvd_trial_data *data, const cvd_candidate *candidate);

/* Changes one element of an input that is no longer than its period. */
void subject_set_input(cvd_trial_data *data, int value, cvd_point at, float x);

/* Parts of the algorithms test. */
TCase *transfer_tests(void);
TCase *nan_tests(void);
TCase *quant_tests(void);
