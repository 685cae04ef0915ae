/* channel_pick.h: a resample in which each output channel is one channel of the same input pixel,
 * as after a channel shuffle. Both backends have a kernel for it. */
#pragma once

#include "backend/algorithm.h"

typedef struct {
    const void *d_x;
    void *d_y;
    const float *d_table; /* [channel][index, coefficient], and then the value of index -1 */
    int64_t pixels;
    int channels, x_pitch, y_pitch;
    cvd_activation activation;
} cvd_channel_pick;

/* These serve as an algorithm's refusal and bind. */
const char *cvd_channel_pick_refusal(const cvd_step *step, const cvd_device *device);
cvd_status cvd_channel_pick_bind(void *state, const cvd_step *step, const cvd_config *config,
                                 const cvd_binding *binding, cvd_error *err);
