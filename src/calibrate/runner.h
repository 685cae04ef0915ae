/* runner.h: runs a graph in fp32 on one sample at a time, with the cost model's kernels. One thread
 * uses it. */
#pragma once

#include "engine/executable.h"
#include "tune/tuner.h"

/* A sample is one row of every input: dense, as the graph's ports are shaped. */
typedef struct {
    const float *const *inputs; /* by input: all samples, one after another */
    int count;
} cvd_samples;

static inline const float *cvd_sample_input(const cvd_samples *samples, const cvd_graph *graph,
                                            int sample, int input)
{
    return samples->inputs[input] + sample * cvd_shape_elements(&graph->inputs[input].shape);
}

typedef struct {
    const cvd_graph *graph;
    cvd_device *device;
    cvd_plan plan;
    cvd_network network;
    cvd_executable *executable; /* holds the last run's outputs, as floats whatever their types */
    void *slot;
    cvd_input_form forms[CVD_MAX_PORTS];
} cvd_runner;

/* The graph and the device must outlive the runner. The caller closes it, after a failure too. */
cvd_status cvd_runner_open(cvd_runner *runner, const cvd_graph *graph, cvd_device *device,
                           cvd_tuner *tuner, cvd_error *err);
void cvd_runner_close(cvd_runner *runner); /* accepts a zeroed one */

cvd_status cvd_runner_run(cvd_runner *runner, const cvd_samples *samples, int sample,
                          cvd_error *err);
