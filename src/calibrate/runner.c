#include "calibrate/runner.h"

#include <string.h>

enum { WORKSPACE_LIMIT_BYTES = 512 << 20 };

cvd_status cvd_runner_open(cvd_runner *runner, const cvd_graph *graph, cvd_device *device,
                           cvd_tuner *tuner, cvd_error *err)
{
    *runner = (cvd_runner){.graph = graph, .device = device};
    const cvd_tuning_job job = {.graph = graph,
                                .precision = CVD_FP32,
                                .mode = CVD_TUNING_HEURISTIC,
                                .workspace_limit_bytes = WORKSPACE_LIMIT_BYTES,
                                .batches = (const int[]){1},
                                .batch_count = 1};
    for (int i = 0; i < graph->input_count; i++)
        runner->forms[i] = (cvd_input_form){.type = CVD_TYPE_FLOAT};
    CVD_TRY(cvd_tuner_plan(tuner, &job, &runner->plan, err));
    CVD_TRY(cvd_network_make(&runner->network, device, graph, CVD_FP32, &runner->plan, 1, err));
    CVD_TRY(cvd_network_output_floats(&runner->network, err));
    CVD_TRY(cvd_executable_create(&runner->executable, &runner->network, err));
    return cvd_device_alloc(device, CVD_MEMORY_PINNED, runner->network.layout.slot_bytes,
                            &runner->slot, err);
}

void cvd_runner_close(cvd_runner *runner)
{
    cvd_device_free(runner->device, CVD_MEMORY_PINNED, runner->slot);
    cvd_executable_destroy(runner->executable);
    cvd_network_free(&runner->network);
    cvd_plan_free(&runner->plan);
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
    return cvd_executable_run(runner->executable, 0, &row, 1, err);
}
