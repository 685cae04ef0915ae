#include "calibrate/runner.h"

#include "engine/handle.h"

#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_LIMIT_BYTES = 512 << 20 };

struct cvd_runner {
    const cvd_graph *graph;
    cvd_device *device;
    cvd_plan plan;
    cvd_network network;
    cvd_handle *handle;
    void *slot;
    cvd_input_form forms[CVD_MAX_PORTS];
};

static cvd_status set_up(cvd_runner *runner, cvd_tuner *tuner, cvd_error *err)
{
    const cvd_tuning_job job = {.graph = runner->graph,
                                .precision = CVD_FP32,
                                .mode = CVD_TUNING_HEURISTIC,
                                .workspace_limit_bytes = WORKSPACE_LIMIT_BYTES,
                                .batches = (const int[]){1},
                                .batch_count = 1};
    for (int i = 0; i < runner->graph->input_count; i++)
        runner->forms[i] = (cvd_input_form){.type = CVD_F32};
    CVD_TRY(cvd_tuner_plan(tuner, &job, &runner->plan, err));
    CVD_TRY(cvd_network_make(&runner->network, runner->device, runner->graph, CVD_FP32,
                             &runner->plan, 1, err));
    CVD_TRY(cvd_handle_create(&runner->handle, &runner->network, err));
    return cvd_device_alloc(runner->device, CVD_MEMORY_PINNED, runner->network.layout.slot_bytes,
                            &runner->slot, err);
}

cvd_status cvd_runner_create(cvd_runner **out, const cvd_graph *graph, cvd_device *device,
                             cvd_tuner *tuner, cvd_error *err)
{
    cvd_runner *runner = calloc(1, sizeof *runner);
    if (!runner)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for running the samples");
    runner->graph = graph;
    runner->device = device;
    const cvd_status status = set_up(runner, tuner, err);
    if (status == CVD_OK)
        *out = runner;
    else
        cvd_runner_destroy(runner);
    return status;
}

void cvd_runner_destroy(cvd_runner *runner)
{
    if (!runner)
        return;
    cvd_device_free(runner->device, CVD_MEMORY_PINNED, runner->slot);
    cvd_handle_destroy(runner->handle);
    cvd_network_free(&runner->network);
    cvd_plan_free(&runner->plan);
    free(runner);
}

cvd_status cvd_runner_run(cvd_runner *runner, const cvd_samples *samples, int sample,
                          cvd_error *err)
{
    for (int i = 0; i < runner->graph->input_count; i++) {
        const cvd_row_part *part = &runner->network.layout.inputs[i];
        const float *from = cvd_sample_input(samples, runner->graph, sample, i);
        for (size_t image = 0; image < (size_t)part->images; image++)
            memcpy((char *)runner->slot + cvd_row_image_offset(part, image),
                   from + image * part->image_elements, part->image_elements * sizeof *from);
    }
    const cvd_staged_row row = {.slot = runner->slot, .forms = runner->forms};
    return cvd_handle_run(runner->handle, 0, &row, 1, err);
}

const float *cvd_runner_output(const cvd_runner *runner, int output)
{
    return cvd_handle_output(runner->handle, output);
}
