/* Runs a candidate and inspects all that it could have touched. */
#include "backend/trial_internal.h"

#include "backend/scan.h"
#include "base/arith.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { INPUT_STRETCHES = 4 };

typedef struct {
    cvd_trial *trial;
    cvd_verdict *verdict;
    const char *mode; /* goes before a fault's text */
} inspection;

/* Keeps the first fault. */
CVD_PRINTF(2) static void find_fault(const inspection *check, const char *format, ...)
{
    cvd_verdict *verdict = check->verdict;
    if (!verdict->passed)
        return;
    verdict->passed = false;
    const size_t used = (size_t)snprintf(verdict->fault, sizeof verdict->fault, "%s", check->mode);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->fault + used, sizeof verdict->fault - used, format, arguments);
    va_end(arguments);
}

typedef struct {
    char text[96];
} place_text;

static place_text place(const cvd_view *view, int64_t offset)
{
    const cvd_point at = cvd_point_at_offset(view, offset);
    place_text out;
    snprintf(out.text, sizeof out.text, "n=%" PRId64 " c=%" PRId64 " h=%" PRId64 " w=%" PRId64,
             at.n, at.c, at.h, at.w);
    return out;
}

static cvd_status download(cvd_trial *trial, const char *d_from, int64_t bytes, cvd_error *err)
{
    return trial->device->backend->download(trial->device, trial->staging, d_from, (size_t)bytes,
                                            err);
}

/* The staging buffer holds `count` elements of an output from `first` on. */
static void scan_chunk(const inspection *check, const cvd_view *view, int64_t first, int64_t count)
{
    const int64_t channels = view->dims[CVD_C], pitch = view->strides[CVD_W], end = first + count;
    const size_t size = cvd_dtype_bytes(view->type);
    for (int64_t at = first, run = 0; at < end; at += run) {
        const char *elements = check->trial->staging + (size_t)(at - first) * size;
        const int64_t channel = at % pitch;
        if (channel >= channels) {
            run = cvd_min(pitch - channel, end - at);
            if (cvd_scan_is_filled(elements, CVD_BLANK, (size_t)run * size))
                continue;
            find_fault(check, "wrote to the pitch padding at %s", place(view, at).text);
            return;
        }
        run = pitch == channels ? end - at : cvd_min(channels - channel, end - at);
        const size_t bad = cvd_scan_non_finite(elements, view->type, (size_t)run);
        if (bad == (size_t)run)
            continue;
        const bool blank = cvd_scan_is_filled(elements + bad * size, CVD_BLANK, size);
        find_fault(check, "the output at %s is %s", place(view, at + (int64_t)bad).text,
                   blank ? "unwritten" : "not finite");
        check->verdict->error = NAN;
        return;
    }
}

typedef struct {
    const cvd_sampled_output *sample;
    double got, error;
} deviation;

static cvd_status check_output(const inspection *check, int value, cvd_error *err)
{
    cvd_trial *trial = check->trial;
    const cvd_view *view = &trial->data.step.values[value].view;
    const cvd_trial_value *output = &trial->data.values[value];
    const cvd_sampled_output *sample = output->samples,
                             *samples_end = sample + output->sample_count;
    const int64_t size = (int64_t)cvd_dtype_bytes(view->type);
    const int64_t total = (int64_t)cvd_view_bytes(view) / size;
    const int64_t chunk = (int64_t)trial->staging_bytes / size;

    deviation worst = {.sample = sample};
    for (int64_t first = 0; first < total && check->verdict->passed; first += chunk) {
        const int64_t count = cvd_min(chunk, total - first);
        CVD_TRY(download(trial, trial->d_tensors + trial->offsets[value] + first * size,
                         count * size, err));
        scan_chunk(check, view, first, count); /* so no NaN slips through the comparison below */
        for (; sample < samples_end && sample->offset < first + count; sample++) {
            const size_t at = (size_t)(sample->offset - first);
            const bool whole = view->type == CVD_I64;
            const double got = whole ? (double)((const int64_t *)trial->staging)[at]
                                     : view->scale * cvd_element_at(trial->staging, view->type, at);
            const double nearest = cvd_view_round(view, sample->expected);
            const double excess = fabs(got - sample->expected) - fabs(nearest - sample->expected);
            const double error =
                whole ? got != nearest : excess / (fabs(sample->expected) + output->rms);
            if (error > worst.error)
                worst = (deviation){sample, got, error};
        }
    }
    if (worst.error > check->verdict->error)
        check->verdict->error = worst.error;
    if (worst.error > check->verdict->tolerance)
        find_fault(check, "the output at %s is %.7g, not %.7g",
                   place(view, worst.sample->offset).text, worst.got, worst.sample->expected);
    return CVD_OK;
}

/* A small input is compared whole; a large one at both ends and at even steps between them. */
static cvd_status check_input(const inspection *check, int value, cvd_error *err)
{
    cvd_trial *trial = check->trial;
    const cvd_view *view = &trial->data.step.values[value].view;
    const int64_t size = (int64_t)cvd_dtype_bytes(view->type);
    const int64_t total = (int64_t)cvd_view_bytes(view) / size;
    const int64_t count = cvd_min(total, CVD_GUARD_BYTES / size);
    const int64_t stretches = cvd_min(cvd_ceil_div(total, count), INPUT_STRETCHES);
    char *expected = trial->staging + CVD_GUARD_BYTES;
    for (int64_t i = 0; i < stretches; i++) {
        const int64_t first = (total - count) * i / cvd_max(stretches - 1, 1);
        CVD_TRY(download(trial, trial->d_tensors + trial->offsets[value] + first * size,
                         count * size, err));
        cvd_trial_data_input(&trial->data, value, first, count, CVD_INPUT_NAN_TAG, expected);
        if (memcmp(trial->staging, expected, (size_t)(count * size)) != 0)
            find_fault(check, "changed its input");
    }
    return CVD_OK;
}

static cvd_status check_guard(const inspection *check, const char *d_guard, const char *where,
                              cvd_error *err)
{
    CVD_TRY(download(check->trial, d_guard, CVD_GUARD_BYTES, err));
    if (!cvd_scan_is_filled(check->trial->staging, CVD_BLANK, CVD_GUARD_BYTES))
        find_fault(check, "wrote to the guard band %s", where);
    return CVD_OK;
}

static cvd_status inspect(const inspection *check, size_t workspace_bytes, cvd_error *err)
{
    const cvd_trial *trial = check->trial;
    const cvd_step *step = &trial->data.step;
    for (int v = 0; v < step->value_count; v++) {
        if (step->values[v].role == CVD_VALUE_INNER)
            continue;
        const bool input = step->values[v].role == CVD_VALUE_INPUT;
        const char *d_start = trial->d_tensors + trial->offsets[v];
        const char *d_end = d_start + cvd_view_bytes(&step->values[v].view);
        CVD_TRY(input ? check_input(check, v, err) : check_output(check, v, err));
        if (!input)
            CVD_TRY(check_guard(check, d_start - CVD_GUARD_BYTES, "before the output", err));
        CVD_TRY(check_guard(check, d_end, input ? "after an input" : "after the output", err));
    }
    CVD_TRY(check_guard(check, trial->d_tensors, "before the first input", err));
    CVD_TRY(check_guard(check, trial->d_scratch, "before the workspace", err));
    return check_guard(check, trial->d_scratch + CVD_GUARD_BYTES + workspace_bytes,
                       "after the workspace", err);
}

/* Blanks the outputs and the workspace. In place, the residual moves into its output's memory. */
static cvd_status blank_memory(cvd_trial *trial, size_t workspace_bytes, bool in_place,
                               cvd_binding *binding, cvd_error *err)
{
    const cvd_step *step = &trial->data.step;
    cvd_device *device = trial->device;
    CVD_TRY(device->backend->fill(device, trial->d_scratch, CVD_BLANK,
                                  workspace_bytes + (size_t)2 * CVD_GUARD_BYTES, err));
    for (int v = 0; v < step->value_count; v++)
        if (step->values[v].role == CVD_VALUE_OUTPUT)
            CVD_TRY(device->backend->fill(device, binding->d_values[v], CVD_BLANK,
                                          cvd_view_bytes(&step->values[v].view), err));
    int residual, output;
    if (!in_place || !cvd_step_residual(step, &residual, &output))
        return CVD_OK;
    binding->d_values[residual] = binding->d_values[output];
    return cvd_trial_upload(trial, residual, binding->d_values[output], CVD_BLANK, err);
}

static cvd_status run_and_inspect(const inspection *check, const cvd_candidate *candidate,
                                  bool in_place, int depth, cvd_error *err)
{
    cvd_trial *trial = check->trial;
    const size_t workspace_bytes = candidate->config.workspace_bytes;
    cvd_binding binding;
    cvd_launch launch;
    CVD_TRY(cvd_trial_prepare(trial, candidate, &binding, err));
    binding.depth = depth;
    CVD_TRY(blank_memory(trial, workspace_bytes, in_place, &binding, err));
    CVD_TRY(cvd_launch_bind(&launch, candidate, &trial->data.step, &binding, err));

    trial->tensors_intact = false; /* until inspected, so that the next candidate is not blamed */
    cvd_status status = candidate->algorithm->run(launch.state, trial->stream, err);
    if (status == CVD_OK)
        status = trial->device->backend->wait(trial->stream, err);
    cvd_launch_unbind(&launch);
    CVD_TRY(status);
    CVD_TRY(inspect(check, workspace_bytes, err));
    trial->tensors_intact = check->verdict->passed;
    return CVD_OK;
}

cvd_status cvd_trial_check(cvd_trial *trial, const cvd_candidate *candidate, cvd_verdict *out,
                           cvd_error *err)
{
    cvd_verdict verdict = {.passed = true, .tolerance = trial->data.tolerance};
    inspection check = {.trial = trial, .verdict = &verdict, .mode = ""};
    CVD_TRY(run_and_inspect(&check, candidate, false, 0, err));

    int residual, output;
    if (verdict.passed && candidate->algorithm->in_place &&
        cvd_step_residual(&trial->data.step, &residual, &output)) {
        check.mode = "in place: ";
        CVD_TRY(run_and_inspect(&check, candidate, true, 1, err));
    } else if (verdict.passed && trial->both_depths) {
        check.mode = "at an odd depth: ";
        CVD_TRY(run_and_inspect(&check, candidate, false, 1, err));
    }
    *out = verdict;
    return CVD_OK;
}
