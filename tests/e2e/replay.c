/* replay COUNT MODEL [OPTION...]: replays each plan COUNT times while another thread keeps a second
 * handle busy, and compares every output of both with what the plan gave on a quiet device. The
 * options are those of `convd bench`.
 *
 * The replays take turns among several inputs. With only one, a kernel that read a tensor too early
 * could find the right values there, left by the replay before. */
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "cli/models/setup.h"
#include "cli/options/parsers.h"
#include "engine/executable.h"
#include "engine/output.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INPUTS = 3 };

typedef struct {
    cvd_network network;
    char *slots; /* pinned: INPUTS rows of random pixels */
    cvd_input_form *forms;
    cvd_staged_row *rows; /* the slots in turn; input i is the batch that starts at rows[i] */
    char *expected[CVD_MAX_LIST][INPUTS]; /* by plan: the outputs, one after another */
    atomic_bool done;
} experiment;

typedef struct {
    experiment *shared;
    cvd_executable *executable;
    _Atomic long runs, differing;
    cvd_error error;
} player;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of host memory");
}

static int batch_of(const experiment *e, int plan)
{
    return e->network.plans.plans[plan].plan->batch;
}

static size_t output_bytes(const experiment *e, int plan, int output)
{
    return cvd_row_output_bytes(&e->network.layout.outputs[output]) * (size_t)batch_of(e, plan);
}

static cvd_status make_inputs(experiment *e, cvd_error *err)
{
    const cvd_row_layout *layout = &e->network.layout;
    const size_t row_count = (size_t)e->network.plans.largest_batch + INPUTS;
    void *slots;
    CVD_TRY(cvd_device_alloc(e->network.device, CVD_MEMORY_PINNED, INPUTS * layout->slot_bytes,
                             &slots, err));
    e->slots = slots;
    e->forms = calloc((size_t)layout->input_count, sizeof *e->forms);
    e->rows = calloc(row_count, sizeof *e->rows);
    if (!e->forms || !e->rows)
        return out_of_memory(err);
    uint64_t state = 1;
    for (size_t i = 0; i < INPUTS * layout->slot_bytes; i++)
        ((uint8_t *)slots)[i] = (uint8_t)((cvd_random_float(&state) + 1) * 127);
    for (int i = 0; i < layout->input_count; i++)
        e->forms[i].type = CVD_TYPE_UINT8;
    for (size_t r = 0; r < row_count; r++)
        e->rows[r] =
            (cvd_staged_row){.slot = e->slots + r % INPUTS * layout->slot_bytes, .forms = e->forms};
    return CVD_OK;
}

static cvd_status run(player *p, int plan, int input, cvd_error *err)
{
    return cvd_executable_run(p->executable, plan, &p->shared->rows[input],
                              batch_of(p->shared, plan), err);
}

static bool gave(const player *p, int plan, const char *expected)
{
    for (int i = 0; i < p->shared->network.layout.output_count; i++) {
        const size_t bytes = output_bytes(p->shared, plan, i);
        if (memcmp((const char *)cvd_executable_output(p->executable, i), expected, bytes) != 0)
            return false;
        expected += bytes;
    }
    return true;
}

/* Outputs that are not finite, or that ignore the input, would be the same whatever went wrong. */
static cvd_status record(player *p, int plan, int input, cvd_error *err)
{
    experiment *e = p->shared;
    CVD_TRY(run(p, plan, input, err));
    cvd_text outputs = {0};
    bool finite = true;
    for (int i = 0; i < e->network.layout.output_count; i++) {
        const cvd_row_part *part = &e->network.layout.outputs[i];
        const cvd_output output = {.type = part->type,
                                   .data = cvd_executable_output(p->executable, i),
                                   .count =
                                       (int64_t)cvd_row_part_elements(part) * batch_of(e, plan)};
        finite &= cvd_output_is_finite(&output);
        cvd_text_append(&outputs, output.data, output_bytes(e, plan, i));
    }
    e->expected[plan][input] = outputs.data;
    if (outputs.failed || !outputs.data)
        return out_of_memory(err);
    if (!finite)
        return cvd_fail(err, CVD_EINVAL, "an output is not finite");
    if (input > 0 && gave(p, plan, e->expected[plan][0]))
        return cvd_fail(err, CVD_EINVAL, "two inputs give the same outputs");
    return CVD_OK;
}

static cvd_status replay(player *p, int plan, int input, cvd_error *err)
{
    CVD_TRY(run(p, plan, input, err));
    p->differing += !gave(p, plan, p->shared->expected[plan][input]);
    p->runs++;
    return CVD_OK;
}

static void *keep_busy(void *argument)
{
    player *p = argument;
    const int plans = p->shared->network.plans.count;
    for (long i = 0; !p->shared->done && p->error.status == CVD_OK; i++)
        p->error.status = replay(p, (int)(i % plans), (int)(i / plans % INPUTS), &p->error);
    return NULL;
}

static cvd_status replay_plan(player *own, const player *other, int bucket, int count,
                              cvd_error *err)
{
    const cvd_plan *plan = own->shared->network.plans.plans[bucket].plan;
    const long runs_before = other->runs, differing_before = own->differing + other->differing;
    const int64_t start_ns = cvd_now_ns();
    for (int i = 0; i < count; i++)
        CVD_TRY(replay(own, bucket, i % INPUTS, err));
    int fused = 0;
    for (int s = 0; s < plan->choice_count; s++)
        fused += plan->choices[s].layer_count > 1;
    printf("batch %d, %d steps (%d fused) from %s: %d replays beside %ld in %.1f s, %ld differ\n",
           plan->batch, plan->choice_count, fused, plan->source, count, other->runs - runs_before,
           cvd_seconds_since(start_ns), own->differing + other->differing - differing_before);
    fflush(stdout);
    return CVD_OK;
}

static cvd_status play(player *own, player *other, int count, cvd_error *err)
{
    experiment *e = own->shared;
    for (int plan = 0; plan < e->network.plans.count; plan++)
        for (int input = 0; input < INPUTS; input++)
            CVD_TRY(record(own, plan, input, err));
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_busy, other) != 0)
        return cvd_fail(err, CVD_ENOMEM, "cannot start a thread");
    cvd_status status = CVD_OK;
    for (int plan = 0; status == CVD_OK && plan < e->network.plans.count; plan++)
        status = replay_plan(own, other, plan, count, err);
    e->done = true;
    pthread_join(thread, NULL);
    CVD_TRY(status);
    if (other->error.status != CVD_OK)
        return cvd_fail(err, other->error.status, "the second stream: %s", other->error.text);
    if (own->differing || other->differing)
        return cvd_fail(err, CVD_EDEVICE, "%ld replays, and %ld on the second stream, differ",
                        (long)own->differing, (long)other->differing);
    return CVD_OK;
}

static cvd_status replay_all(cvd_device *device, const cvd_tuned *tuned, int count, cvd_error *err)
{
    experiment e = {0};
    player own = {.shared = &e}, other = {.shared = &e};
    const cvd_tuning_job *job = &tuned->job;
    const bool failed = cvd_network_make(&e.network, device, job->graph, job->precision,
                                         tuned->plans, job->batch_count, err) ||
                        cvd_executable_create(&own.executable, &e.network, err) ||
                        cvd_executable_create(&other.executable, &e.network, err) ||
                        make_inputs(&e, err) || play(&own, &other, count, err);
    for (int plan = 0; plan < job->batch_count; plan++)
        for (int input = 0; input < INPUTS; input++)
            free(e.expected[plan][input]);
    free(e.rows);
    free(e.forms);
    cvd_device_free(device, CVD_MEMORY_PINNED, e.slots);
    cvd_executable_destroy(own.executable);
    cvd_executable_destroy(other.executable);
    cvd_network_free(&e.network);
    return failed ? err->status : CVD_OK;
}

static cvd_exit tune_and_replay(const cvd_settings *settings, int count, cvd_error *err)
{
    cvd_setup setup;
    cvd_tuned tuned = {0};
    cvd_exit outcome = cvd_setup_open(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE &&
        (cvd_setup_tune(&setup, &setup.models[0], &settings->batches, &tuned, err) ||
         replay_all(setup.device, &tuned, count, err)))
        outcome = CVD_EXIT_FAILED;
    cvd_tuned_free(&tuned);
    cvd_setup_close(&setup);
    return outcome;
}

static cvd_exit dispatch(int word_count, const char *const *words, cvd_error *err)
{
    if (word_count == 4 && strcmp(words[0], CVD_RACER_COMMAND) == 0)
        return cvd_command_racer(words[1], words[2], words[3], err);
    int count;
    cvd_settings settings = {0};
    cvd_exit outcome = CVD_EXIT_USAGE;
    cvd_error_set(err, CVD_EINVAL, "usage: replay COUNT MODEL [OPTION...]");
    if (word_count >= 2 && cvd_read_int(words[0], strlen(words[0]), 1, INT32_MAX, &count) &&
        !cvd_settings_read(&settings, CVD_COMMAND_BENCH, words + 1, (const char *const *)environ,
                           err) &&
        settings.model_count == 1)
        outcome = tune_and_replay(&settings, count, err);
    cvd_settings_free(&settings);
    return outcome;
}

int main(int argc, char **argv)
{
    cvd_error err;
    const cvd_exit outcome = dispatch(argc - 1, (const char *const *)argv + 1, &err);
    if (outcome != CVD_EXIT_DONE)
        cvd_log_error("%s", err.text);
    return (int)outcome;
}
