/* assess.c: simulates 8 bits on the held-out samples. It first quantises each layer alone, to rank
 * the layers by sensitivity. It then ties the scales of each residual block's projection and last
 * convolution, so that they can be fused, where that adds little error. Last it quantises all
 * layers, and keeps as few of the most sensitive in fp16 as bring the error within the limit. */
#include "calibrate/calibrate.h"

#include "base/arith.h"
#include "base/log.h"
#include "calibrate/weights.h"
#include "graph/passes/simulate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANKING_SAMPLES = 8 }; /* ranking costs a whole run for each layer, type and sample */

static const double TIE_SHARE = 0.1; /* of the error limit: the most noise that one tie may add */

typedef struct {
    const cvd_calibration *job;
    cvd_scales *scales;
    int held_out_count;
    float *expected[CVD_MAX_PORTS]; /* by output: fp32's results, one sample after another */
    double spreads[CVD_MAX_PORTS];  /* their standard deviations; 0 for an output to pass over */
    bool *chosen;                   /* by layer */
    double (*untied_errors)[CVD_QUANT_TYPES]; /* by layer: with only it and its projection chosen */
} assessor;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of memory for the held-out samples' results");
}

static int64_t elements_of(const assessor *a, int output)
{
    return cvd_shape_elements(&a->job->graph->outputs[output].shape);
}

/* An output that hardly varies is measured against a hundredth of its size instead. */
static double spread_of(const float *values, int64_t count)
{
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < count; i++)
        mean += values[i] / (double)count;
    for (int64_t i = 0; i < count; i++)
        variance += (values[i] - mean) * (values[i] - mean) / (double)count;
    return isfinite(variance) ? fmax(sqrt(variance), fmax(0.01 * fabs(mean), 1e-30)) : NAN;
}

/* Integer outputs are indices, whose distance means nothing, so they count only if all are. */
static cvd_status find_spreads(assessor *a, cvd_error *err)
{
    const cvd_graph *graph = a->job->graph;
    bool has_floats = false;
    for (int i = 0; i < graph->output_count; i++)
        has_floats |= !cvd_type_is_integer(graph->outputs[i].type);
    for (int i = 0; i < graph->output_count; i++) {
        if (has_floats && cvd_type_is_integer(graph->outputs[i].type))
            continue;
        a->spreads[i] = spread_of(a->expected[i], a->held_out_count * elements_of(a, i));
        if (isnan(a->spreads[i]))
            return cvd_fail(err, CVD_EINVAL,
                            "output %s is not finite even in fp32; check the samples' range and "
                            "the preprocessing",
                            graph->outputs[i].name);
    }
    return CVD_OK;
}

static cvd_status run_in_fp32(assessor *a, cvd_error *err)
{
    const cvd_calibration *job = a->job;
    for (int i = 0; i < job->graph->output_count; i++) {
        a->expected[i] = calloc((size_t)(a->held_out_count * elements_of(a, i)), sizeof(float));
        if (!a->expected[i])
            return out_of_memory(err);
    }
    cvd_runner runner;
    cvd_status status = cvd_runner_open(&runner, job->graph, job->device, job->tuner, err);
    for (int h = 0; status == CVD_OK && h < a->held_out_count; h++) {
        status = cvd_runner_run(&runner, &job->samples, cvd_held_out_sample(h), err);
        for (int i = 0; status == CVD_OK && i < job->graph->output_count; i++)
            memcpy(a->expected[i] + h * elements_of(a, i),
                   cvd_executable_output(runner.executable, i),
                   (size_t)elements_of(a, i) * sizeof(float));
    }
    cvd_runner_close(&runner);
    return status == CVD_OK ? find_spreads(a, err) : status;
}

static double mean_square_difference(const float *x, const float *y, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += ((double)x[i] - y[i]) * ((double)x[i] - y[i]);
    return isnan(sum) ? INFINITY : sum / (double)count;
}

/* On `count` of the held-out samples, evenly spaced. */
static cvd_status compare(const assessor *a, cvd_runner *runner, int count, double *error,
                          cvd_error *err)
{
    const int outputs = a->job->graph->output_count;
    double squares[CVD_MAX_PORTS] = {0};
    for (int64_t n = 0; n < count; n++) {
        const int h = (int)(n * a->held_out_count / count);
        CVD_TRY(cvd_runner_run(runner, &a->job->samples, cvd_held_out_sample(h), err));
        for (int i = 0; i < outputs; i++)
            squares[i] +=
                mean_square_difference(cvd_executable_output(runner->executable, i),
                                       a->expected[i] + h * elements_of(a, i), elements_of(a, i));
    }
    *error = 0;
    for (int i = 0; i < outputs; i++)
        if (a->spreads[i] > 0)
            *error = fmax(*error, sqrt(squares[i] / count) / a->spreads[i]);
    return CVD_OK;
}

/* The error with the chosen layers in 8 bits. */
static cvd_status measure(const assessor *a, cvd_quant_type type, int sample_count, double *error,
                          cvd_error *err)
{
    const cvd_calibration *job = a->job;
    cvd_graph *simulated = NULL;
    cvd_runner runner = {0};
    const bool failed = cvd_graph_copy(&simulated, job->graph, err) ||
                        cvd_graph_simulate(simulated, a->scales, type, a->chosen, err) ||
                        cvd_runner_open(&runner, simulated, job->device, job->tuner, err) ||
                        compare(a, &runner, sample_count, error, err);
    cvd_runner_close(&runner);
    cvd_graph_destroy(simulated);
    return failed ? cvd_wrap(err, "simulate %s", cvd_quant_type_name(type)) : CVD_OK;
}

static int most_sensitive_first(const void *left, const void *right)
{
    const cvd_sensitivity *a = left, *b = right;
    return a->error != b->error ? (a->error < b->error) - (a->error > b->error)
                                : a->layer - b->layer;
}

static cvd_status rank_layers(const assessor *a, cvd_quant_type type, cvd_assessment *out,
                              cvd_error *err)
{
    const cvd_graph *graph = a->job->graph;
    out->layers = calloc((size_t)graph->layer_count, sizeof *out->layers);
    if (!out->layers)
        return out_of_memory(err);
    for (int l = 0; l < graph->layer_count; l++)
        if (cvd_layer_is_dense_conv(&graph->layers[l]))
            out->layers[out->layer_count++].layer = l;
    const int samples = (int)cvd_min(a->held_out_count, RANKING_SAMPLES);
    cvd_log_info("simulating %s in each of %d layers", cvd_quant_type_name(type), out->layer_count);
    for (int i = 0; i < out->layer_count; i++) {
        memset(a->chosen, 0, (size_t)graph->layer_count * sizeof *a->chosen);
        a->chosen[out->layers[i].layer] = true;
        CVD_TRY(measure(a, type, samples, &out->layers[i].error, err));
    }
    qsort(out->layers, (size_t)out->layer_count, sizeof *out->layers, most_sensitive_first);
    return CVD_OK;
}

/* The error when the first `kept` layers stay in fp16, beside those that have a reason to. */
static cvd_status measure_rest(const assessor *a, cvd_quant_type type, const cvd_assessment *ranked,
                               int kept, double *error, cvd_error *err)
{
    for (int i = 0; i < ranked->layer_count; i++) {
        const int layer = ranked->layers[i].layer;
        a->chosen[layer] = i >= kept && !a->scales->layers[layer].fp16_reason[type];
    }
    return measure(a, type, a->held_out_count, error, err);
}

/* Finds by bisection how many layers must stay in fp16, when the error is over the limit. With all
 * of them kept the error is 0, so there is always an answer. */
static cvd_status keep_sensitive_layers(const assessor *a, cvd_quant_type type, cvd_assessment *out,
                                        cvd_error *err)
{
    int too_few = 0, enough = out->layer_count;
    while (too_few + 1 < enough) {
        const int kept = (too_few + enough) / 2;
        double error = 0;
        CVD_TRY(measure_rest(a, type, out, kept, &error, err));
        if (error > a->job->error_limit)
            too_few = kept;
        else
            enough = kept;
    }
    for (cvd_sensitivity *layer = out->layers; layer < out->layers + enough; layer++) {
        char **slot = &a->scales->layers[layer->layer].fp16_reason[type], reason[160];
        if (*slot)
            continue;
        layer->too_sensitive = true;
        snprintf(
            reason, sizeof reason,
            "alone in %s it gives an error of %.3g; all layers give %.3g, over the limit of %g",
            cvd_quant_type_name(type), layer->error, out->error_all_8_bit, a->job->error_limit);
        if (!(*slot = strdup(reason)))
            return out_of_memory(err);
    }
    return CVD_OK;
}

/* Keeping a layer in fp16 may make 8 bits slower for its neighbours. Those then go back to fp16
 * too, which changes the error, so this repeats. */
static cvd_status meet_limit(const assessor *a, cvd_quant_type type, cvd_assessment *out,
                             cvd_error *err)
{
    CVD_TRY(measure_rest(a, type, out, 0, &out->error_all_8_bit, err));
    out->error = out->error_all_8_bit;
    for (int n = 0; out->error > a->job->error_limit && n < out->layer_count; n++) {
        CVD_TRY(keep_sensitive_layers(a, type, out, err));
        CVD_TRY(cvd_keep_slower_layers_in_fp16(a->job->graph, a->scales, type, err));
        CVD_TRY(measure_rest(a, type, out, 0, &out->error, err));
    }
    return CVD_OK;
}

/* Gives the layer and its projection, if both run in this type with inputs of the same kind. */
static bool find_pair(const assessor *a, cvd_quant_type type, int layer, int pair[2])
{
    const cvd_graph *graph = a->job->graph;
    if (!cvd_scales_choose(a->scales, graph, layer, type))
        return false;
    pair[0] = layer;
    pair[1] = cvd_layer_projection(graph, &graph->layers[layer]);
    if (pair[1] == CVD_NO_LAYER || !cvd_scales_choose(a->scales, graph, pair[1], type))
        return false;
    const cvd_tensor_scales *tensors = a->scales->tensors;
    return cvd_tensor_quantiser(&tensors[graph->layers[pair[0]].inputs[0]], type).kind ==
           cvd_tensor_quantiser(&tensors[graph->layers[pair[1]].inputs[0]], type).kind;
}

/* With `tying`, ties every pair's scales. Without, unties those whose error grew too much. */
static cvd_status revise_ties(const assessor *a, bool tying, cvd_error *err)
{
    const cvd_graph *graph = a->job->graph;
    bool changed = false;
    for (int i = 0, pair[2]; i < graph->layer_count * CVD_QUANT_TYPES; i++) {
        const cvd_quant_type type = (cvd_quant_type)(i % CVD_QUANT_TYPES);
        if (!find_pair(a, type, i / CVD_QUANT_TYPES, pair))
            continue;
        double error = 0, *untied = &a->untied_errors[pair[0]][type];
        memset(a->chosen, 0, (size_t)graph->layer_count * sizeof *a->chosen);
        a->chosen[pair[0]] = a->chosen[pair[1]] = true;
        CVD_TRY(measure(a, type, (int)cvd_min(a->held_out_count, RANKING_SAMPLES), &error, err));
        if (tying) {
            *untied = error;
            cvd_tie_weights(a->scales, type, graph, pair);
            changed = true;
        } else if (error > hypot(*untied, TIE_SHARE * a->job->error_limit)) {
            cvd_fit_weights(a->scales, type, graph, pair[0]);
            cvd_fit_weights(a->scales, type, graph, pair[1]);
            changed = true;
        }
    }
    return changed ? cvd_fit_bias_shifts(a->job, a->scales, err) : CVD_OK;
}

static cvd_status assess(assessor *a, cvd_assessment out[CVD_QUANT_TYPES], cvd_error *err)
{
    CVD_TRY(run_in_fp32(a, err));
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++) {
        CVD_TRY(rank_layers(a, type, &out[type], err));
        CVD_TRY(cvd_keep_slower_layers_in_fp16(a->job->graph, a->scales, type, err));
    }
    CVD_TRY(revise_ties(a, true, err));
    CVD_TRY(revise_ties(a, false, err));
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
        CVD_TRY(meet_limit(a, type, &out[type], err));
    return CVD_OK;
}

cvd_status cvd_assess_scales(const cvd_calibration *job, cvd_scales *scales,
                             cvd_assessment out[CVD_QUANT_TYPES], cvd_error *err)
{
    memset(out, 0, CVD_QUANT_TYPES * sizeof *out);
    assessor a = {.job = job,
                  .scales = scales,
                  .held_out_count = cvd_held_out_count(job->samples.count),
                  .chosen = calloc((size_t)job->graph->layer_count, sizeof *a.chosen),
                  .untied_errors =
                      calloc((size_t)job->graph->layer_count, sizeof *a.untied_errors)};
    const cvd_status status =
        a.chosen && a.untied_errors ? assess(&a, out, err) : out_of_memory(err);
    for (int i = 0; i < job->graph->output_count; i++)
        free(a.expected[i]);
    free(a.chosen);
    free(a.untied_errors);
    return status;
}
