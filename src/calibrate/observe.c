#include "calibrate/observe.h"

#include <stdlib.h>
#include <string.h>

/* It borrows all from the graph but its tensors and outputs, of which there may be any number. */
static bool expose_every_layer(cvd_graph *watched, const cvd_graph *graph)
{
    *watched = *graph;
    watched->tensors = calloc((size_t)graph->tensor_count, sizeof(cvd_tensor));
    watched->outputs = calloc((size_t)graph->layer_count, sizeof(cvd_port));
    watched->output_count = graph->layer_count;
    watched->hidden_output_count = 0;
    if (!watched->tensors || !watched->outputs)
        return false;
    memcpy(watched->tensors, graph->tensors, (size_t)graph->tensor_count * sizeof(cvd_tensor));
    for (int i = 0; i < graph->output_count; i++)
        watched->tensors[graph->outputs[i].tensor].readers--;
    for (int l = 0; l < graph->layer_count; l++) {
        const int tensor = graph->layers[l].outputs[0];
        watched->outputs[l] = (cvd_port){
            .name = graph->layers[l].name, .tensor = tensor, .shape = graph->tensors[tensor].shape};
        watched->tensors[tensor].readers++;
    }
    return true;
}

static cvd_status run_samples(const cvd_calibration *job, const cvd_graph *watched, int64_t most,
                              cvd_observer *observer, void *context, cvd_error *err)
{
    const int64_t offered = job->samples.count - cvd_held_out_count(job->samples.count);
    cvd_runner runner;
    cvd_status status = cvd_runner_open(&runner, watched, job->device, job->tuner, err);
    for (int sample = 0, seen = 0, taken = 0; !status && sample < job->samples.count; sample++) {
        if (cvd_sample_is_held_out(sample) || taken * offered > seen++ * most)
            continue;
        taken++;
        status = cvd_runner_run(&runner, &job->samples, sample, err);
        if (status != CVD_OK)
            break;
        for (int i = 0; i < watched->input_count; i++) {
            const int tensor = watched->inputs[i].tensor;
            if (!cvd_port_is_empty(&watched->inputs[i]))
                observer(context, tensor, &watched->tensors[tensor].shape,
                         cvd_sample_input(&job->samples, watched, sample, i));
        }
        for (int i = 0; i < watched->output_count; i++)
            observer(context, watched->outputs[i].tensor, &watched->outputs[i].shape,
                     cvd_executable_output(runner.executable, i));
    }
    cvd_runner_close(&runner);
    return status;
}

cvd_status cvd_observe(const cvd_calibration *job, int most_samples, cvd_observer *observer,
                       void *context, cvd_error *err)
{
    cvd_graph watched;
    cvd_status status;
    if (expose_every_layer(&watched, job->graph))
        status = run_samples(job, &watched, most_samples, observer, context, err);
    else
        status = cvd_fail(err, CVD_ENOMEM, "out of memory for watching the tensors");
    free(watched.tensors);
    free(watched.outputs);
    return status;
}
