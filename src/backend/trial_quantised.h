/* trial_quantised.h: the scales and weights of a trial in 8 bits.
 *
 * An inner result near a tie could be quantised either way, and would change every later result. So
 * these make a kernel's arithmetic exact up to each quantisation: scales have few bits, and sums
 * fit the 24 bits of fp32, or the 14 that tensor cores keep of a sum in fp8. */
#pragma once

#include "backend/step.h"

/* Gives the quantised values scales that are powers of two and suit numbers of about 1. Neighbours
 * get different ones, so that a kernel that mixes them up is caught. */
void cvd_trial_choose_scales(cvd_step *step);

/* Turns a convolution's weights, of up to `largest`, into quantised values times the scales that it
 * fills in. Earlier nodes must have their scales already. */
void cvd_trial_quantise_weights(const cvd_step *step, const cvd_node *node, double largest,
                                float *weights, float *scales, uint64_t *random);
