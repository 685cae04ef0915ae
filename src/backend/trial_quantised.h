/* trial_quantised.h: the scales and weights of a trial in 8 bits.
 *
 * A result that is rounded and then multiplied again could go either way at a tie, and would take
 * later results with it. So these make a kernel's arithmetic exact up to each rounding: scales have
 * few bits, and sums fit the 24 bits of fp32, or the 14 that tensor cores keep of a sum in fp8. */
#pragma once

#include "backend/step.h"

/* Gives the coded values powers of two that suit numbers of about 1. Neighbours' differ, so that a
 * kernel cannot take one for another. */
void cvd_trial_choose_scales(cvd_step *step);

/* Turns a convolution's weights, of up to `largest`, into codes times the scales that it fills in.
 * Earlier nodes must have theirs. */
void cvd_trial_quantise_weights(const cvd_step *step, const cvd_node *node, double largest,
                                float *weights, float *scales, uint64_t *random);
