#include "fake.h"

#include "backend/reference.h"
#include "cpu/cpu.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static fake_script script;
static int timings[FAKE_SLOTS]; /* calls of cvd_trial_time so far */
static bool poisoned;

typedef struct {
    cvd_step step;
    cvd_binding binding;
    int slot, config;
    bool timed;
} fake_state;

static const char *refusal(int slot, const cvd_step *step)
{
    const fake_algorithm *fake = &script.algorithms[slot];
    if (fake->habit == FAKE_REFUSES)
        return "it does not care to";
    return (step->node_count > 1) == (fake->scope == FAKE_FUSED) ? NULL : "wrong number of layers";
}

static size_t configs(int slot, cvd_config *out)
{
    const fake_algorithm *fake = &script.algorithms[slot];
    for (int i = 0; i <= fake->extra_configs; i++) {
        out[i] = (cvd_config){
            .numbers = {slot, i},
            .workspace_bytes = fake->workspace_bytes,
            .estimate_s = ((fake->estimate_us ? fake->estimate_us : fake->us) + i) * 1e-6,
        };
        snprintf(out[i].text, sizeof out[i].text, "n=%d", i);
        if (fake->library)
            snprintf(out[i].text, sizeof out[i].text, "library=%d n=%d", fake->library, i);
    }
    return (size_t)fake->extra_configs + 1;
}

/* These two are not told which algorithm they belong to. */
#define SLOT_FUNCTIONS(slot)                                                                       \
    static const char *refusal_##slot(const cvd_step *step, const cvd_device *device)              \
    {                                                                                              \
        (void)device;                                                                              \
        return refusal(slot, step);                                                                \
    }                                                                                              \
    static size_t configs_##slot(const cvd_step *step, const cvd_device *device,                   \
                                 cvd_config out[CVD_MAX_CONFIGS])                                  \
    {                                                                                              \
        (void)step, (void)device;                                                                  \
        return configs(slot, out);                                                                 \
    }
SLOT_FUNCTIONS(0)
SLOT_FUNCTIONS(1)
SLOT_FUNCTIONS(2)
SLOT_FUNCTIONS(3)
SLOT_FUNCTIONS(4)
SLOT_FUNCTIONS(5)

static cvd_algorithm algorithms[FAKE_SLOTS] = {
    {.refusal = refusal_0, .configs = configs_0}, {.refusal = refusal_1, .configs = configs_1},
    {.refusal = refusal_2, .configs = configs_2}, {.refusal = refusal_3, .configs = configs_3},
    {.refusal = refusal_4, .configs = configs_4}, {.refusal = refusal_5, .configs = configs_5},
};

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    *(fake_state *)state =
        (fake_state){*step, *binding, config->numbers[0], config->numbers[1], false};
    if (script.algorithms[config->numbers[0]].habit == FAKE_LACKS_MEMORY)
        return cvd_fail(err, CVD_ENOMEM, "out of fake memory");
    return CVD_OK;
}

static void compute(const fake_state *state, float error)
{
    const cvd_step *step = &state->step;
    cvd_reference reference = {.step = step};
    for (int v = 0; v < step->value_count; v++)
        reference.inputs[v].elements = state->binding.d_values[v];
    const int output = step->nodes[step->node_count - 1].output;
    const cvd_view *view = &step->values[output].view;
    float *y = state->binding.d_values[output];
    for (int64_t i = 0; i < (int64_t)(cvd_view_bytes(view) / sizeof *y); i++) {
        const cvd_point at = cvd_point_at_offset(view, i);
        if (at.c < view->dims[CVD_C])
            y[i] = (float)cvd_reference_at(&reference, output, at) + error;
    }
}

static void hang(void)
{
    mkdir("hanging", 0700);
    for (;;)
        pause();
}

static cvd_status run(const void *opaque, cvd_stream *stream, cvd_error *err)
{
    (void)stream;
    const fake_state *state = opaque;
    const fake_habit habit = script.algorithms[state->slot].habit;
    if (habit == FAKE_CRASHES || (poisoned && habit != FAKE_POISONS))
        abort();
    if (habit == FAKE_EXITS)
        _exit(9);
    if (habit == FAKE_HANGS)
        hang();
    if (habit == FAKE_FAILS_DEVICE)
        return cvd_fail(err, CVD_EDEVICE, "illegal fake access");
    if (habit == FAKE_IS_KILLED || (habit == FAKE_IS_KILLED_ONCE && mkdir("killed", 0700) == 0))
        raise(SIGKILL);
    if (habit == FAKE_PRINTS && (puts("a kernel's chatter") < 0 || fflush(stdout) != 0))
        abort();
    if (habit == FAKE_PRESSES_CTRL_C)
        kill(-getppid(), SIGINT); /* the tuner leads its group */
    if (habit == FAKE_SPOILS_INPUT)
        *(float *)state->binding.d_values[0] = 1e6F;
    poisoned |= habit == FAKE_POISONS;
    const bool wrong = habit == FAKE_WRONG || habit == FAKE_POISONS ||
                       (habit == FAKE_WRONG_AT_ODD_DEPTH && state->binding.depth % 2);
    compute(state, wrong ? 1 : 0);
    return CVD_OK;
}

static cvd_status stream_create(cvd_stream **out, cvd_device *device, cvd_error *err)
{
    (void)err;
    static cvd_stream stream;
    stream.device = device;
    *out = &stream;
    return CVD_OK;
}

static void stream_destroy(cvd_stream *stream)
{
    (void)stream;
}

static cvd_status wait_for_stream(cvd_stream *stream, cvd_error *err)
{
    (void)stream, (void)err;
    return CVD_OK;
}

typedef struct {
    cvd_program base;
    double seconds;
    int slot; /* of its first launch */
} fake_program;

static void stop_for_a_while(void)
{
    const pid_t self = getpid();
    if (fork() == 0) {
        kill(self, SIGSTOP);
        usleep(1500000);
        kill(self, SIGCONT);
        _exit(0);
    }
    wait(NULL);
}

static double us_alone(fake_state *state)
{
    const fake_algorithm *fake = &script.algorithms[state->slot];
    timings[state->slot] += !state->timed;
    state->timed = true;
    if (fake->habit == FAKE_CRASHES_IN_FINAL && timings[state->slot] > 1)
        abort();
    if (fake->habit == FAKE_SPOILS_INPUT)
        *(float *)state->binding.d_values[0] = 1e6F;
    if (fake->habit == FAKE_IS_STOPPED_ONCE && mkdir("stopped", 0700) == 0) {
        stop_for_a_while();
        return 1.5e6;
    }
    const int us = fake->lucky_us && timings[state->slot] == 1 ? fake->lucky_us : fake->us;
    return us + state->config;
}

/* The fake's networks are chains, so each step must read what the one before it wrote. */
static double us_in_network(const cvd_launch *launches, size_t index)
{
    static int appearances[FAKE_SLOTS];
    const fake_state *state = launches[index].state;
    const fake_state *before = index ? launches[index - 1].state : NULL;
    const fake_algorithm *fake = &script.algorithms[state->slot];
    if (fake->habit == FAKE_CRASHES_IN_NETWORK || state->binding.depth != (int)index ||
        (before &&
         before->binding.d_values[before->step.value_count - 1] != state->binding.d_values[0]))
        abort();
    if (fake->habit == FAKE_HANGS_IN_NETWORK)
        hang();
    if (fake->lucky_network_us && appearances[state->slot]++ == 0)
        return fake->lucky_network_us;
    return (fake->network_us ? fake->network_us : fake->us) + state->config;
}

static cvd_status program_create(cvd_program **out, cvd_stream *stream, const cvd_launch *launches,
                                 size_t count, cvd_error *err)
{
    const bool alone = launches[0].state == launches[count - 1].state;
    double us = alone ? us_alone(launches[0].state) * (double)count : 0;
    for (size_t i = 0; !alone && i < count; i++)
        us += us_in_network(launches, i);
    fake_program *program = malloc(sizeof *program);
    if (!program)
        return cvd_fail(err, CVD_ENOMEM, "out of memory");
    *program = (fake_program){
        {stream}, (us + script.replay_us) * 1e-6, ((const fake_state *)launches[0].state)->slot};
    *out = &program->base;
    return CVD_OK;
}

static void program_destroy(cvd_program *program)
{
    free(program);
}

static cvd_status program_time(cvd_program *program, double *seconds, int count, cvd_error *err)
{
    (void)err;
    static int replays[FAKE_SLOTS];
    const fake_program *fake = (const fake_program *)program;
    for (int i = 0; i < count; i++) {
        seconds[i] = fake->seconds * (script.busy && i % 2 ? 3 : 1);
        if (++replays[fake->slot] == script.algorithms[fake->slot].paused_replay)
            seconds[i] += 20e-3;
    }
    return CVD_OK;
}

cvd_device *fake_device(const fake_script *new_script)
{
    static const cvd_algorithm *table[FAKE_SLOTS];
    static cvd_backend backend;
    backend = cvd_cpu_backend; /* for its memory functions, which use no device */
    backend.algorithms = table;
    backend.stream_create = stream_create;
    backend.stream_destroy = stream_destroy;
    backend.program_create = program_create;
    backend.program_destroy = program_destroy;
    backend.program_time = program_time;
    backend.wait = wait_for_stream;
    static cvd_device device = {
        .backend = &backend, .name = "Fake", .precisions = 1U << CVD_FP32, .default_max_batch = 1};

    script = *new_script;
    size_t count = 0;
    for (; count < FAKE_SLOTS && script.algorithms[count].name[0]; count++) {
        const fake_algorithm *fake = &script.algorithms[count];
        cvd_algorithm *algorithm = &algorithms[count];
        algorithm->name = fake->name;
        algorithm->revision = fake->revision;
        algorithm->ops = fake->scope == FAKE_ANY_LAYER ? ~0U : 1U << CVD_OP_CONV;
        algorithm->is_baseline = count == 0;
        algorithm->state_bytes = sizeof(fake_state);
        algorithm->bind = bind;
        algorithm->run = run;
        algorithm->offer = fake->scope == FAKE_FUSED ? cvd_cuda_offer : NULL;
        table[count] = algorithm;
    }
    backend.algorithm_count = count;
    snprintf(device.key, sizeof device.key, "fake %s", script.device_key);
    snprintf(device.driver, sizeof device.driver, "%s", script.driver);
    snprintf(device.identity, sizeof device.identity, "%s", script.identity);
    return &device;
}
