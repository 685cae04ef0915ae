/* trial.h: checks candidates for one step against the fp64 reference, and times them.
 * A trial has seeded inputs and weights of its own, so the step's weight pointers are ignored.
 * One thread uses it. */
#pragma once

#include "backend/device.h"

typedef struct cvd_trial cvd_trial;

typedef struct {
    /* Outputs with up to this many elements are compared whole. In larger ones this many are
     * sampled, with borders and last tiles favoured, and the rest need only be finite. */
    size_t samples;
    uint64_t seed;
    /* Also check at an odd cvd_binding.depth where nothing runs in place, at twice the cost. */
    bool both_depths;
} cvd_trial_options;

typedef struct {
    bool passed;
    double error, tolerance; /* largest |difference| / (|reference| + its RMS); NaN never passes */
    char fault[160];         /* if it did not pass, why */
} cvd_verdict;

typedef struct {
    double seconds; /* median, for one launch */
    double spread;  /* interquartile range over the median */
    int count;      /* of the measurements */
    bool disturbed; /* they were so uneven that something else probably had the device */
} cvd_timing;

/* Sorts the measurements, of which there is at least one. */
cvd_timing cvd_timing_summarise(double *seconds, int count);

cvd_status cvd_trial_create(cvd_trial **out, cvd_device *device, const cvd_step *step,
                            const cvd_trial_options *options, cvd_error *err);
void cvd_trial_destroy(cvd_trial *trial); /* accepts NULL */

/* Runs the candidate on NaN-filled outputs, workspace and pitch padding, between guard bands. An
 * in_place algorithm also runs in place, at an odd depth. A wrong result is a verdict, not an
 * error. */
cvd_status cvd_trial_check(cvd_trial *trial, const cvd_candidate *candidate, cvd_verdict *out,
                           cvd_error *err);

/* Times the candidate for about budget_s. Several launches go into one program, to spread the cost
 * of a replay. A candidate that is slower than give_up_s is dropped after one or two runs. */
cvd_status cvd_trial_time(cvd_trial *trial, const cvd_candidate *candidate, double budget_s,
                          double give_up_s, cvd_timing *out, cvd_error *err);
