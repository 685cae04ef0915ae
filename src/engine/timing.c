#include "engine/timing.h"

#include "backend/element.h"
#include "backend/trial.h"
#include "base/arith.h"
#include "base/clock.h"
#include "base/random.h"
#include "engine/executable.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_REPLAYS = 3, USUAL_REPLAYS = 25, MOST_REPLAYS = 255, TRIAL_SAMPLES = 64, SEED = 1 };

static const double WARM_UP_S = 0.05; /* for the clocks to rise and the caches to fill */
static const double SAMPLING_S = 0.1; /* quick replays go on for this long */
static const double LONGEST_S = 2;    /* slow ones are cut short at about this */

/* Bell-shaped with variance 1, like a normalised image. Zeros would flatter a GPU, which draws less
 * power on them and so clocks higher. */
static float random_input(uint64_t *state)
{
    float sum = 0;
    for (int i = 0; i < 3; i++)
        sum += cvd_random_float(state);
    return copysignf(fmaxf(fabsf(sum), 0x1p-10F), sum);
}

static cvd_status fill_input(cvd_device *device, const cvd_ingest_target *target, uint64_t *state,
                             cvd_error *err)
{
    const size_t bytes = cvd_view_bytes(&target->view);
    void *data = malloc(bytes);
    if (!data)
        return cvd_fail(err, CVD_ENOMEM, "no host memory for %zu bytes of input", bytes);
    for (size_t i = 0; i < bytes / cvd_dtype_bytes(target->view.type); i++)
        cvd_element_put(data, target->view.type, i, random_input(state) / target->view.scale);
    const cvd_status status = device->backend->upload(device, target->d_data, data, bytes, err);
    free(data);
    return status;
}

static int replays_within(double budget_s, double replay_s)
{
    return replay_s * MOST_REPLAYS <= budget_s ? MOST_REPLAYS : (int)(budget_s / replay_s);
}

static cvd_status time_program(cvd_program *program, double *median_s, cvd_error *err)
{
    const cvd_backend *backend = program->stream->device->backend;
    double seconds[MOST_REPLAYS];
    CVD_TRY(backend->program_time(program, seconds, 1, err)); /* loads whatever is lazy */

    double replay_s = seconds[0];
    const int64_t start_ns = cvd_now_ns();
    do {
        const int count = (int)cvd_max(1, replays_within(WARM_UP_S / 4, replay_s));
        CVD_TRY(backend->program_time(program, seconds, count, err));
        replay_s = seconds[count - 1];
    } while (cvd_seconds_since(start_ns) < WARM_UP_S);

    const int64_t wanted = cvd_max(USUAL_REPLAYS, replays_within(SAMPLING_S, replay_s));
    const int64_t affordable = cvd_max(FEWEST_REPLAYS, replays_within(LONGEST_S, replay_s));
    const int count = (int)cvd_min(wanted, affordable) | 1; /* odd, so that one is in the middle */
    CVD_TRY(backend->program_time(program, seconds, count, err));
    *median_s = cvd_timing_summarise(seconds, count).seconds;
    return CVD_OK;
}

static cvd_status time_plans(const cvd_network *network, const cvd_executable *executable,
                             double *seconds, cvd_error *err)
{
    for (int p = 0; p < network->plans.count; p++) {
        uint64_t state = SEED;
        for (int i = 0; i < network->layout.input_count; i++) {
            const cvd_ingest_target target = cvd_executable_input(executable, p, i);
            CVD_TRY(fill_input(network->device, &target, &state, err));
        }
        CVD_TRY(time_program(cvd_executable_program(executable, p), &seconds[p], err));
    }
    return CVD_OK;
}

cvd_status cvd_time_plans(cvd_device *device, const cvd_tuning_job *job, const cvd_plan *plans,
                          double *seconds, cvd_error *err)
{
    cvd_network network;
    CVD_TRY(cvd_network_make(&network, device, job->graph, job->precision, plans, job->batch_count,
                             err));
    cvd_executable *executable = NULL;
    cvd_status status = cvd_executable_create(&executable, &network, err);
    if (status == CVD_OK)
        status = time_plans(&network, executable, seconds, err);
    cvd_executable_destroy(executable);
    cvd_network_free(&network);
    return status;
}

cvd_status cvd_time_choice(cvd_device *device, const cvd_choice *choice, double *seconds,
                           cvd_error *err)
{
    const cvd_trial_options options = {.samples = TRIAL_SAMPLES, .seed = SEED};
    cvd_trial *trial;
    const cvd_step step = cvd_choice_step(choice);
    CVD_TRY(cvd_trial_create(&trial, device, &step, &options, err));
    cvd_timing timing;
    cvd_status status =
        cvd_trial_time(trial, &choice->candidate, WARM_UP_S, LONGEST_S, &timing, err);
    if (status == CVD_OK)
        status = cvd_trial_time(trial, &choice->candidate, SAMPLING_S, LONGEST_S, &timing, err);
    if (status == CVD_OK)
        *seconds = timing.seconds;
    cvd_trial_destroy(trial);
    return status;
}
