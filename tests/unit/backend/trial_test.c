/* The trial must catch what it claims to. A stand-in algorithm computes the reference's answer and
 * then commits one fault, on a device whose addresses crash a host that uses them directly. */
#include "backend/cases.h"
#include "backend/scan.h"
#include "backend/subject.h"
#include "backend/trial.h"
#include "base/arith.h"
#include "base/half.h"
#include "cpu/cpu.h"
#include "runner.h"

#include <math.h>
#include <stdlib.h>

static const ptrdiff_t far_away = (ptrdiff_t)1 << 55;

static char *reach(const void *d_memory)
{
    return (char *)d_memory - far_away;
}

static cvd_status far_alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                            cvd_error *err)
{
    CVD_TRY(cvd_cpu_backend.alloc(device, kind, bytes, out, err));
    *out = (char *)*out + (kind == CVD_MEMORY_DEVICE ? far_away : 0);
    return CVD_OK;
}

static void far_release(cvd_device *device, cvd_memory_kind kind, void *memory)
{
    cvd_cpu_backend.release(device, kind, kind == CVD_MEMORY_DEVICE ? reach(memory) : memory);
}

static cvd_status far_upload(cvd_device *device, void *d_to, const void *from, size_t bytes,
                             cvd_error *err)
{
    return cvd_cpu_backend.upload(device, reach(d_to), from, bytes, err);
}

static cvd_status far_download(cvd_device *device, void *to, const void *d_from, size_t bytes,
                               cvd_error *err)
{
    return cvd_cpu_backend.download(device, to, reach(d_from), bytes, err);
}

static cvd_status far_fill(cvd_device *device, void *d_to, int byte, size_t bytes, cvd_error *err)
{
    return cvd_cpu_backend.fill(device, reach(d_to), byte, bytes, err);
}

/* The device's clock is made up: a launch takes 1 ms, and every fourth replay is disturbed. */
static int launches_run, replays_run;

static cvd_status made_up_time(cvd_program *program, double *seconds, int count, cvd_error *err)
{
    for (int i = 0; i < count; i++) {
        const int before = launches_run;
        CVD_TRY(cvd_cpu_backend.program_run(program, err));
        seconds[i] = (launches_run - before) * (++replays_run % 4 ? 1e-3 : 1.5e-3);
    }
    return CVD_OK;
}

static cvd_device *far_device(void)
{
    static cvd_backend backend;
    backend = cvd_cpu_backend;
    backend.alloc = far_alloc;
    backend.release = far_release;
    backend.upload = far_upload;
    backend.download = far_download;
    backend.fill = far_fill;
    backend.program_time = made_up_time;
    subject_device()->backend = &backend;
    return subject_device();
}

typedef enum {
    NO_FAULT,
    WRONG_VALUE,
    WRONG_LAST_VALUE,
    UNWRITTEN,
    WRITES_NAN,
    WRITES_INFINITY,
    WRITES_BEFORE,
    WRITES_AFTER,
    WRITES_PADDING,
    COPIES_PADDING,
    READS_PADDING,
    READS_BEFORE,
    OVERRUNS_WORKSPACE,
    TRUSTS_WORKSPACE,
    CHANGES_INPUT,
    CLOBBERS_RESIDUAL,
    WRONG_AT_ODD_DEPTH,
    DROPS_A_TERM,
    ROUNDS_OPERANDS,
    FAILS_TO_RUN
} fault_kind;

enum { WORKSPACE_BYTES = 1000 };

typedef struct {
    cvd_step step;
    cvd_binding binding;
    fault_kind fault;
} stand_in;

static void put(char *elements, cvd_dtype type, int64_t index, double x)
{
    cvd_element_put(elements, type, index, (float)x);
}

static float *copy_operands(const stand_in *self, const void *from, cvd_dtype type, size_t count)
{
    float *floats = calloc(count + 1, sizeof *floats);
    for (size_t i = 0; i < count; i++) {
        const float x = cvd_element_at(from, type, i);
        floats[i] = self->fault == ROUNDS_OPERANDS ? cvd_half_to_float(cvd_half_from_float(x)) : x;
    }
    return floats;
}

static void compute(const stand_in *self, char *y)
{
    cvd_step step = self->step;
    cvd_node *node = &step.nodes[0];
    const size_t weight_count = cvd_node_weight_count(&step, node);
    float *weights = copy_operands(self, node->weights, CVD_F32, weight_count);
    node->weights = weights;
    if (self->fault == DROPS_A_TERM)
        for (size_t i = 0; i < weight_count; i += weight_count / node->operation.conv.filters)
            weights[i] = 0;

    cvd_reference reference = {.step = &step};
    float *inputs[CVD_MAX_LAYER_INPUTS] = {0};
    for (int i = 0; i < CVD_MAX_LAYER_INPUTS && i < node->input_count; i++) {
        const cvd_view *view = cvd_node_input(&step, node, i);
        inputs[i] = copy_operands(self, reach(self->binding.d_values[node->inputs[i]]), view->type,
                                  view->dims[CVD_N] * view->strides[CVD_N]);
        reference.inputs[node->inputs[i]].elements = inputs[i];
    }
    const cvd_view *view = cvd_node_output(&step, node);
    for (int64_t pixel = 0; pixel < cvd_view_pixels(view); pixel++) {
        cvd_point at = cvd_point_at_offset(view, pixel * view->strides[CVD_W]);
        for (; at.c < view->dims[CVD_C]; at.c++)
            put(y, view->type, cvd_point_offset(view, at),
                cvd_reference_at(&reference, node->output, at));
    }
    for (int i = 0; i < CVD_MAX_LAYER_INPUTS; i++)
        free(inputs[i]);
    free(weights);
}

static void commit_fault(const stand_in *self, char *y)
{
    const cvd_view *view = cvd_node_output(&self->step, &self->step.nodes[0]);
    const cvd_dtype type = view->type;
    const int64_t size = (int64_t)cvd_dtype_bytes(type), channels = view->dims[CVD_C];
    const int64_t pitch = view->strides[CVD_W], pixels = cvd_view_pixels(view);
    const int64_t late_pixel = pixels * 9 / 10 * pitch, late = late_pixel + 1;
    const int64_t last = (pixels - 1) * pitch + channels - 1;
    char *x = reach(self->binding.d_values[0]), *workspace = reach(self->binding.d_workspace);
    const char *x_padding = x + self->step.values[0].view.dims[CVD_C] * size;
    const struct {
        char *to;
        int64_t index;
        double value;
    } writes[] = {
        [WRONG_VALUE] = {y, late, cvd_element_at(y, type, late) + 0.02},
        [WRONG_LAST_VALUE] = {y, last, cvd_element_at(y, type, last) + 0.02},
        [WRITES_NAN] = {y, late, NAN},
        [WRITES_INFINITY] = {y, late, -INFINITY},
        [WRITES_BEFORE] = {y, -1, 0},
        [WRITES_AFTER] = {y, pixels * pitch, 0},
        [WRITES_PADDING] = {y, late_pixel + pitch - 1, 0},
        [READS_PADDING] = {y, late, cvd_element_at(x_padding, type, 0)},
        [READS_BEFORE] = {y, late, cvd_element_at(x - size, type, 0)},
        [OVERRUNS_WORKSPACE] = {workspace + WORKSPACE_BYTES, 0, 0},
        [TRUSTS_WORKSPACE] = {y, late, cvd_element_at(workspace, type, 7)},
        [CHANGES_INPUT] = {x, 2, 0},
        [WRONG_AT_ODD_DEPTH] = {self->binding.depth % 2 ? y : NULL, late, 100},
        [FAILS_TO_RUN] = {0},
    };
    if (writes[self->fault].to)
        put(writes[self->fault].to, type, writes[self->fault].index, writes[self->fault].value);
    if (self->fault == UNWRITTEN)
        memset(y + late * size, 0xff, size);
    if (self->fault == COPIES_PADDING)
        memcpy(y + channels * size, x_padding, size);
    memset(workspace, 0, WORKSPACE_BYTES);
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)err;
    *(stand_in *)state = (stand_in){*step, *binding, config->numbers[0]};
    return CVD_OK;
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)stream;
    const stand_in *self = state;
    const cvd_node *node = &self->step.nodes[0];
    char *y = reach(self->binding.d_values[node->output]);
    launches_run++;
    if (self->fault == FAILS_TO_RUN)
        return cvd_fail(err, CVD_EDEVICE, "no launch");
    if (self->fault == CLOBBERS_RESIDUAL)
        put(y, cvd_node_output(&self->step, node)->type, 0, 5);
    compute(self, y);
    commit_fault(self, y);
    return CVD_OK;
}

static cvd_candidate candidate_with(fault_kind fault)
{
    static const cvd_algorithm algorithm = {.name = "stand_in",
                                            .in_place = true,
                                            .state_bytes = sizeof(stand_in),
                                            .bind = bind,
                                            .run = run};
    return (cvd_candidate){&algorithm, {.numbers = {fault}, .workspace_bytes = WORKSPACE_BYTES}};
}

static const step_case small = {.in = {2, 5, 4, 5}, .k = 6, .size = {2, 2}};
static const step_case dense = {.in = {1, 64, 30, 30}, .op = CVD_OP_IDENTITY};
static const step_case residual = {.in = {1, 5, 4, 5}, .k = 6, .residual = RESIDUAL_OWN};
static const step_case long_sum = {.in = {1, 512, 5, 5}, .k = 16, .size = {3, 3}};
/* Over 4 MiB in every precision, so that it comes down in several chunks that split pixels. */
static const step_case huge = {.in = {1, 3, 330, 330}, .op = CVD_OP_IDENTITY, .pitch = PITCH_WIDE};

static cvd_trial *make_trial(const step_case *row, cvd_precision precision)
{
    const cvd_step step = case_step(row, precision);
    const cvd_trial_options options = {.samples = 1000, .seed = 7, .both_depths = row == &small};
    cvd_trial *trial = NULL;
    cvd_error err;
    assert_ok(cvd_trial_create(&trial, far_device(), &step, &options, &err), &err);
    return trial;
}

static cvd_verdict check(cvd_trial *trial, fault_kind fault)
{
    const cvd_candidate candidate = candidate_with(fault);
    cvd_verdict verdict;
    cvd_error err;
    assert_ok(cvd_trial_check(trial, &candidate, &verdict, &err), &err);
    return verdict;
}

enum { ALWAYS = (1 << CVD_FLOAT_PRECISIONS) - 1 };

static const struct {
    const step_case *step;
    fault_kind fault;
    unsigned caught_in; /* a bit per precision */
    const char *text;
} faults[] = {
    {&small, WRONG_VALUE, ALWAYS, "at n=1 c=1 h=2 w=1 is "},
    {&small, UNWRITTEN, ALWAYS, "at n=1 c=1 h=2 w=1 is unwritten"},
    {&small, WRITES_NAN, ALWAYS, "not finite"},
    {&small, WRITES_BEFORE, ALWAYS, "guard band"},
    {&small, WRITES_AFTER, ALWAYS, "guard band after the output"},
    {&small, WRITES_PADDING, ALWAYS, "pitch padding"},
    {&small, COPIES_PADDING, ALWAYS, "pitch padding"},
    {&small, READS_PADDING, ALWAYS, "the output at"},
    {&small, READS_BEFORE, ALWAYS, "the output at"},
    {&small, OVERRUNS_WORKSPACE, ALWAYS, "guard band after the workspace"},
    {&small, TRUSTS_WORKSPACE, ALWAYS, "the output at"},
    {&small, CHANGES_INPUT, ALWAYS, "changed its input"},
    {&small, WRONG_AT_ODD_DEPTH, ALWAYS, "at an odd depth: "},
    {&residual, CLOBBERS_RESIDUAL, ALWAYS, "in place: "},
    {&residual, WRONG_AT_ODD_DEPTH, ALWAYS, "in place: "},
    {&dense, WRONG_LAST_VALUE, ALWAYS, "at n=0 c=63 h=29 w=29 is "},
    {&dense, WRITES_INFINITY, ALWAYS, "at n=0 c=1 h=27 w=0 is not finite"},
    {&dense, WRITES_NAN, ALWAYS, "not finite"},
    {&dense, CHANGES_INPUT, ALWAYS, "changed its input"},
    {&huge, UNWRITTEN, ALWAYS, "unwritten"},
    {&huge, WRONG_LAST_VALUE, ALWAYS, "c=2 h=329 w=329 is "},
    {&huge, WRITES_PADDING, ALWAYS, "pitch padding"},
    {&long_sum, DROPS_A_TERM, ALWAYS, ", not "},
    {&long_sum, ROUNDS_OPERANDS, 1U << CVD_FP32, ", not "},
};

/* A sound run before the fault leaves right answers behind, and one after it must not be blamed. */
START_TEST(fault_is_caught)
{
    const int row = _i / CVD_FLOAT_PRECISIONS, precision = _i % CVD_FLOAT_PRECISIONS;
    cvd_trial *trial = make_trial(faults[row].step, precision);
    const cvd_verdict before = check(trial, NO_FAULT);
    const cvd_verdict verdict = check(trial, faults[row].fault);
    const cvd_verdict after = check(trial, NO_FAULT);
    cvd_trial_destroy(trial);

    const int roundings_allowed = precision == CVD_BFLOAT16 ? 2 : 4;
    ck_assert_msg(before.passed && before.error < before.tolerance / roundings_allowed, "%g %s",
                  before.error, before.fault);
    ck_assert_msg(after.passed, "%s", after.fault);
    ck_assert_int_eq(!verdict.passed, faults[row].caught_in >> precision & 1);
    ck_assert_msg(verdict.passed || strstr(verdict.fault, faults[row].text), "%s", verdict.fault);
}
END_TEST

START_TEST(device_failure_is_an_error)
{
    cvd_trial *trial = make_trial(&small, CVD_FP32);
    const cvd_candidate candidate = candidate_with(FAILS_TO_RUN);
    cvd_verdict verdict;
    cvd_timing timing;
    cvd_error err;
    ck_assert_int_eq(cvd_trial_check(trial, &candidate, &verdict, &err), CVD_EDEVICE);
    ck_assert_int_eq(cvd_trial_time(trial, &candidate, 1, 1, &timing, &err), CVD_EDEVICE);
    cvd_trial_destroy(trial);
}
END_TEST

START_TEST(later_candidates_allocate_nothing)
{
    cvd_trial *trial = make_trial(&residual, CVD_FP16);
    ck_assert(check(trial, NO_FAULT).passed);
    const cvd_device before = *subject_device();
    ck_assert(!check(trial, WRITES_AFTER).passed);
    ck_assert(check(trial, NO_FAULT).passed);
    cvd_trial_destroy(trial);
    for (cvd_memory_kind kind = 0; kind < CVD_MEMORY_KINDS; kind++)
        ck_assert_uint_eq(cvd_device_allocations(subject_device(), kind),
                          cvd_device_allocations(&before, kind));
}
END_TEST

static const struct {
    const char *why;
    double budget_s, give_up_s;
    int least_launches, most_launches;
} budgets[] = {
    {"ten launches to a program", 0.2, 1, 170, 230}, {"short programs", 0.01, 1, 7, 13},
    {"slower than the budget", 1e-4, 1, 2, 2},       {"given up", 0.2, 5e-4, 2, 2},
    {"bounded replays", 1e3, 1, 1000, 1500},
};

START_TEST(timing_keeps_to_its_budget)
{
    cvd_trial *trial = make_trial(&residual, CVD_FP32);
    const cvd_candidate candidate = candidate_with(NO_FAULT);
    cvd_timing timing;
    cvd_error err;
    launches_run = replays_run = 0;
    assert_ok(cvd_trial_time(trial, &candidate, budgets[_i].budget_s, budgets[_i].give_up_s,
                             &timing, &err),
              &err);
    cvd_trial_destroy(trial);
    ck_assert_double_eq_tol(timing.seconds, 1e-3, 1e-9);
    ck_assert(timing.spread >= 0 && timing.spread < 0.51);
    ck_assert_msg(launches_run >= budgets[_i].least_launches &&
                      launches_run <= budgets[_i].most_launches,
                  "%s: %d launches", budgets[_i].why, launches_run);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("trial");
    TCase *tests = tcase_create("trial");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, fault_is_caught, 0, CVD_COUNT(faults) * CVD_FLOAT_PRECISIONS);
    tcase_add_test(tests, device_failure_is_an_error);
    tcase_add_test(tests, later_candidates_allocate_nothing);
    tcase_add_loop_test(tests, timing_keeps_to_its_budget, 0, CVD_COUNT(budgets));
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
