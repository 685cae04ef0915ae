/* trial_internal.h: what the files behind trial.h share. */
#pragma once

#include "backend/trial.h"
#include "backend/trial_data.h"

enum {
    CVD_GUARD_BYTES = 16384,
    CVD_BLANK = 0xff, /* the byte in guards and unwritten memory: NaN, if the type has one */
    /* Makes an input's padding a NaN of its own, so that copying it to an output's is noticed. */
    CVD_INPUT_NAN_TAG = 0xfe
};

struct cvd_trial {
    cvd_device *device;
    cvd_stream *stream;
    cvd_weight_pool *weights;
    cvd_trial_data data;
    bool both_depths;

    char *d_tensors; /* a guard, then each value that has memory and another guard */
    size_t tensors_bytes, offsets[CVD_MAX_VALUES];
    bool tensors_intact; /* guards and inputs hold what they should */

    char *d_scratch; /* a guard, the workspace, a guard */
    size_t scratch_bytes;

    char *staging; /* pinned: everything to and from the device passes through it */
    size_t staging_bytes;
};

/* Writes input `value` to d_to, which is its own place or an output's. */
cvd_status cvd_trial_upload(cvd_trial *trial, int value, char *d_to, unsigned char nan_tag,
                            cvd_error *err);

/* Makes guards and inputs intact and the workspace large enough, and says where they all are. */
cvd_status cvd_trial_prepare(cvd_trial *trial, const cvd_candidate *candidate, cvd_binding *out,
                             cvd_error *err);
