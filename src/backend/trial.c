/* A trial's memory and its timing. trial_check.c judges results. */
#include "backend/trial_internal.h"

#include "backend/weights.h"
#include "base/arith.h"

#include <math.h>
#include <stdlib.h>

enum {
    MAX_STAGING_BYTES = 4 << 20, /* long enough to hide a copy's latency; quick to pin */
    MAX_LAUNCHES = 10,
    MIN_REPLAYS = 3, /* a program is kept short enough to replay this often */
    MAX_REPLAYS = 128
};

static const double DISTURBED_SHARE = 0.25;
static const double CHEAP_RUN_S = 0.1; /* a slow run up to this long gets a second chance */

static void lay_out_tensors(cvd_trial *trial)
{
    const cvd_step *step = &trial->data.step;
    int64_t end = CVD_GUARD_BYTES, largest = 0;
    for (int v = 0; v < step->value_count; v++) {
        if (step->values[v].role == CVD_VALUE_INNER)
            continue;
        const cvd_view *view = &step->values[v].view;
        const int64_t skew = cvd_view_skew_bytes(view);
        const int64_t bytes = cvd_round_up(skew + (int64_t)cvd_view_bytes(view), CVD_ALIGNMENT);
        trial->offsets[v] = (size_t)(end + skew);
        end += bytes + CVD_GUARD_BYTES;
        largest = cvd_max(largest, bytes);
    }
    trial->tensors_bytes = (size_t)end;
    /* Checking an input takes two stretches of a guard's length, side by side. */
    trial->staging_bytes =
        (size_t)cvd_min(cvd_max(largest, (int64_t)2 * CVD_GUARD_BYTES), MAX_STAGING_BYTES);
}

static cvd_status set_up(cvd_trial *trial, const cvd_step *step, const cvd_trial_options *options,
                         cvd_error *err)
{
    cvd_device *device = trial->device;
    void *memory = NULL;
    trial->data.step = *step;
    lay_out_tensors(trial);
    CVD_TRY(cvd_device_alloc(device, CVD_MEMORY_DEVICE, trial->tensors_bytes, &memory, err));
    trial->d_tensors = memory;
    CVD_TRY(cvd_device_alloc(device, CVD_MEMORY_PINNED, trial->staging_bytes, &memory, err));
    trial->staging = memory;
    CVD_TRY(device->backend->stream_create(&trial->stream, device, err));
    CVD_TRY(cvd_weight_pool_create(&trial->weights, device, err));
    return cvd_trial_data_init(&trial->data, step, options->samples, options->seed, err);
}

cvd_status cvd_trial_create(cvd_trial **out, cvd_device *device, const cvd_step *step,
                            const cvd_trial_options *options, cvd_error *err)
{
    cvd_trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return cvd_fail(err, CVD_ENOMEM, "create trial: out of host memory");
    trial->device = device;
    trial->both_depths = options->both_depths;
    if (set_up(trial, step, options, err)) {
        cvd_trial_destroy(trial);
        return cvd_wrap(err, "create trial");
    }
    *out = trial;
    return CVD_OK;
}

void cvd_trial_destroy(cvd_trial *trial)
{
    if (!trial)
        return;
    if (trial->stream)
        trial->device->backend->stream_destroy(trial->stream);
    cvd_weight_pool_destroy(trial->weights);
    cvd_device_free(trial->device, CVD_MEMORY_DEVICE, trial->d_tensors);
    cvd_device_free(trial->device, CVD_MEMORY_DEVICE, trial->d_scratch);
    cvd_device_free(trial->device, CVD_MEMORY_PINNED, trial->staging);
    cvd_trial_data_free(&trial->data);
    free(trial);
}

cvd_status cvd_trial_upload(cvd_trial *trial, int value, char *d_to, unsigned char nan_tag,
                            cvd_error *err)
{
    const cvd_view *view = &trial->data.step.values[value].view;
    const int64_t size = (int64_t)cvd_dtype_bytes(view->type);
    const int64_t total = (int64_t)cvd_view_bytes(view) / size;
    const int64_t period = trial->data.values[value].period;
    /* Chunks are whole periods, so without padding they are all the same and one is made. */
    const int64_t chunk = (int64_t)trial->staging_bytes / size / period * period;
    const bool padded = view->strides[CVD_W] != view->dims[CVD_C];
    for (int64_t first = 0; first < total; first += chunk) {
        const int64_t count = cvd_min(chunk, total - first);
        if (first == 0 || padded)
            cvd_trial_data_input(&trial->data, value, first, count, nan_tag, trial->staging);
        CVD_TRY(trial->device->backend->upload(trial->device, d_to + first * size, trial->staging,
                                               (size_t)(count * size), err));
    }
    return CVD_OK;
}

static cvd_status restore_tensors(cvd_trial *trial, cvd_error *err)
{
    const cvd_step *step = &trial->data.step;
    cvd_device *device = trial->device;
    CVD_TRY(device->backend->fill(device, trial->d_tensors, CVD_BLANK, trial->tensors_bytes, err));
    for (int v = 0; v < step->value_count; v++)
        if (step->values[v].role == CVD_VALUE_INPUT)
            CVD_TRY(cvd_trial_upload(trial, v, trial->d_tensors + trial->offsets[v],
                                     CVD_INPUT_NAN_TAG, err));
    trial->tensors_intact = true;
    return CVD_OK;
}

cvd_status cvd_trial_prepare(cvd_trial *trial, const cvd_candidate *candidate, cvd_binding *out,
                             cvd_error *err)
{
    const cvd_step *step = &trial->data.step;
    const size_t scratch_bytes = candidate->config.workspace_bytes + (size_t)2 * CVD_GUARD_BYTES;
    if (!trial->tensors_intact)
        CVD_TRY(restore_tensors(trial, err));
    if (scratch_bytes > trial->scratch_bytes) {
        cvd_device_free(trial->device, CVD_MEMORY_DEVICE, trial->d_scratch);
        trial->d_scratch = NULL;
        trial->scratch_bytes = 0;
        void *memory = NULL;
        CVD_TRY(cvd_device_alloc(trial->device, CVD_MEMORY_DEVICE, scratch_bytes, &memory, err));
        trial->d_scratch = memory;
        trial->scratch_bytes = scratch_bytes;
    }
    *out = (cvd_binding){.stream = trial->stream,
                         .weights = trial->weights,
                         .d_workspace = trial->d_scratch + CVD_GUARD_BYTES};
    for (int v = 0; v < step->value_count; v++)
        if (step->values[v].role != CVD_VALUE_INNER)
            out->d_values[v] = trial->d_tensors + trial->offsets[v];
    return CVD_OK;
}

typedef struct {
    double seconds[MAX_REPLAYS]; /* of whole replays */
    int count, launches;
} replay_times;

/* Replays a program of times->launches launches once, and then until budget_s is spent and there
 * are least_count measurements. */
static cvd_status replay(cvd_trial *trial, const cvd_launch *launch, double budget_s,
                         int least_count, replay_times *times, cvd_error *err)
{
    const cvd_backend *backend = trial->device->backend;
    cvd_launch launches[MAX_LAUNCHES];
    for (int i = 0; i < times->launches; i++)
        launches[i] = *launch;
    cvd_program *program = NULL;
    CVD_TRY(
        backend->program_create(&program, trial->stream, launches, (size_t)times->launches, err));

    cvd_status status = CVD_OK;
    for (int count = 1; count > 0;) {
        status = backend->program_time(program, times->seconds + times->count, count, err);
        if (status != CVD_OK)
            break;
        for (int i = 0; i < count; i++)
            budget_s -= times->seconds[times->count++];
        const double affordable = budget_s / fmax(times->seconds[times->count - 1], 1e-9);
        count = (int)fmax(0, fmin(round(affordable), MAX_REPLAYS - times->count));
        count = (int)cvd_max(count, least_count - times->count);
    }
    backend->program_destroy(program);
    return status;
}

static int by_value(const void *a, const void *b)
{
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Disturbances only ever add time, so of two middle measurements the lower is the median. */
cvd_timing cvd_timing_summarise(double *seconds, int count)
{
    const int last = count - 1;
    qsort(seconds, (size_t)count, sizeof *seconds, by_value);
    const double median = fmax(seconds[last / 2], 1e-9);
    const double spread = (seconds[last - last / 4] - seconds[last / 4]) / median;
    /* Where processes take the device in turns, a few short replays hold all of the lost time. */
    double mean = 0;
    for (int i = 0; i < count; i++)
        mean += seconds[i] / count;
    return (cvd_timing){median, spread, count, fmax(spread, mean / median - 1) > DISTURBED_SHARE};
}

static cvd_status time_launch(cvd_trial *trial, const cvd_launch *launch, double budget_s,
                              double give_up_s, cvd_timing *out, cvd_error *err)
{
    replay_times times = {.launches = 1};
    CVD_TRY(replay(trial, launch, 0, 1, &times, err));
    /* One pause of the host or the device must not pass for the candidate's time. */
    if (times.seconds[0] > give_up_s && times.seconds[0] <= CHEAP_RUN_S) {
        CVD_TRY(replay(trial, launch, 0, 2, &times, err));
        times.seconds[0] = fmin(times.seconds[0], times.seconds[1]);
        times.count = 1;
    }
    const double first_s = fmax(times.seconds[0], 1e-9);
    if (first_s <= give_up_s) {
        times.launches = (int)fmax(1, fmin(budget_s / (MIN_REPLAYS * first_s), MAX_LAUNCHES));
        if (times.launches > 1)
            times.count = 0; /* the first measurement is that of another program */
        CVD_TRY(replay(trial, launch, budget_s - first_s, 2, &times, err));
    }
    *out = cvd_timing_summarise(times.seconds, times.count);
    out->seconds /= times.launches;
    return CVD_OK;
}

cvd_status cvd_trial_time(cvd_trial *trial, const cvd_candidate *candidate, double budget_s,
                          double give_up_s, cvd_timing *out, cvd_error *err)
{
    cvd_binding binding;
    cvd_launch launch;
    CVD_TRY(cvd_trial_prepare(trial, candidate, &binding, err));
    CVD_TRY(cvd_launch_bind(&launch, candidate, &trial->data.step, &binding, err));
    const cvd_status status = time_launch(trial, &launch, budget_s, give_up_s, out, err);
    cvd_launch_unbind(&launch);
    return status;
}
