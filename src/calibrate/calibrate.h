/* calibrate.h: finds a graph's scales from samples, and what 8 bits would then cost in accuracy. */
#pragma once

#include "calibrate/runner.h"
#include "graph/quantisation/scales.h"

typedef struct {
    const cvd_graph *graph; /* optimised */
    cvd_device *device;
    cvd_tuner *tuner;
    cvd_samples samples; /* at least two */
    double error_limit;  /* layers are kept in fp16 until the error is within it */
} cvd_calibration;

/* Every fourth sample is held out, from the second on: no scale is fitted to those. */
static inline bool cvd_sample_is_held_out(int sample)
{
    return sample % 4 == 1;
}

static inline int cvd_held_out_sample(int index)
{
    return 4 * index + 1;
}

static inline int cvd_held_out_count(int samples)
{
    return (samples + 2) / 4;
}

/* Fills in every range and scale, from the samples that are not held out. */
cvd_status cvd_fit_scales(const cvd_calibration *job, cvd_scales *scales, cvd_error *err);

/* Fills in the bias shifts for those scales, from the same samples. */
cvd_status cvd_fit_bias_shifts(const cvd_calibration *job, cvd_scales *scales, cvd_error *err);

/* Gives a reason for fp16 to each dense convolution that has none, and cannot run in the type or
 * would gain nothing by it. */
cvd_status cvd_keep_slower_layers_in_fp16(const cvd_graph *graph, cvd_scales *scales,
                                          cvd_quant_type type, cvd_error *err);

/* An error is the RMS of an output's difference from fp32 over that output's standard deviation,
 * on held-out samples and for the worst output. It is infinite if the simulation overflows. */
typedef struct {
    int layer;
    double error; /* with only this layer in 8 bits */
    bool too_sensitive;
} cvd_sensitivity;

typedef struct {
    cvd_sensitivity *layers; /* the dense convolutions, the most sensitive first */
    int layer_count;
    double error;           /* with the layers in 8 bits that have no reason for fp16 */
    double error_all_8_bit; /* with the too sensitive ones as well */
} cvd_assessment;

/* Simulates each type, and gives the scales their reasons for fp16 and their ties. The caller frees
 * each of out[].layers, after a failure too. */
cvd_status cvd_assess_scales(const cvd_calibration *job, cvd_scales *scales,
                             cvd_assessment out[CVD_QUANT_TYPES], cvd_error *err);
