/* peak.h: the rates that a card cannot exceed, worked out as its data sheet does. */
#pragma once

#include "common/gpu.h"

/* Dense, with fp32 sums, on the multiprocessors in use. clock_hz is the highest that the card
 * reports. It gives 0 for an architecture that it does not know. */
double cvd_gpu_peak_flops_per_s(const cvd_gpu *gpu, double clock_hz, cvd_precision precision);

double cvd_gpu_peak_bytes_per_s(double memory_clock_hz, int bus_bits);
