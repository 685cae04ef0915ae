#include "rig.h"

#include "base/arith.h"
#include "tune/cache/offline_device.h"
#include "tune/cache/overrides_edit.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

cvd_graph *chain_graph(const char *layers, const char *name)
{
    cvd_error err;
    cvd_graph *graph;
    int tensor;
    assert_ok(cvd_graph_create(&graph, true, &err), &err);
    assert_ok(
        cvd_graph_add_input(graph, name, &(cvd_shape){4, {CVD_BATCH, 8, 4, 4}}, &tensor, &err),
        &err);
    for (int i = 0; layers[i]; i++) {
        const int size = layers[i] == 'd' ? 1 : 3, pad = size / 2, input = tensor;
        cvd_operation operation = {
            .op = CVD_OP_MAX_POOL,
            .pool.window = {{size, size}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}}};
        if (layers[i] != 'p')
            operation = (cvd_operation){CVD_OP_CONV,
                                        .conv = {operation.pool.window, .filters = 8, .groups = 1}};
        char layer[64];
        snprintf(layer, sizeof layer, "%s%d", name, i);
        assert_ok(cvd_graph_add_layer(graph, layer, &operation, &input, 1, NULL, &tensor, &err),
                  &err);
    }
    assert_ok(cvd_graph_add_output(graph, "out", tensor, &err), &err);
    return graph;
}

static void describe(outcome *run, cvd_tuner *tuner, const cvd_tuning_job *job,
                     const cvd_plan *plan, bool reporting)
{
    run->hash = plan->hash;
    run->provisional = plan->provisional;
    run->seconds = plan->seconds;
    run->first_seconds = plan->first_seconds;
    run->source = plan->source;
    size_t length = 0;
    for (int i = 0; i < plan->choice_count; i++)
        length += snprintf(run->plan + length, sizeof run->plan - length, "%s%s", i ? " " : "",
                           plan->choices[i].candidate.algorithm->name);
    if (!reporting)
        return;
    cvd_report report;
    assert_ok(cvd_tuner_report_choice(tuner, job, plan, 0, &report, &run->err), &run->err);
    ck_assert_int_le(report.entry_count, MAX_ENTRIES);
    run->report = report;
    memcpy(run->entries, report.entries, report.entry_count * sizeof *report.entries);
    memcpy(run->refusals, report.refusals, report.refusal_count * sizeof *report.refusals);
    cvd_report_free(&report);
}

static void start(const setup *how, outcome *run)
{
    char script_hex[2 * sizeof how->script + 1];
    for (size_t i = 0; i < sizeof how->script; i++)
        snprintf(script_hex + 2 * i, 3, "%02x", ((const unsigned char *)&how->script)[i]);
    const char *const own_argv[] = {"/proc/self/exe", "racer", script_hex, NULL};
    const char *const own_cache[] = {CACHE};
    const cvd_tuner_options options = {
        .cache_paths = how->caches[0] ? how->caches : own_cache,
        .cache_count = 1 + !!how->caches[1] + !!how->caches[2],
        .racer_argv = how->racer_argv ? how->racer_argv : own_argv,
        .cancel = how->cancel,
        .renews = how->renews,
    };
    const char *name = how->name ? how->name : "net";
    cvd_graph *graph = chain_graph(how->layers ? how->layers : "c", name);
    const cvd_tuning_job job = {
        .name = name,
        .graph = graph,
        .precision = how->precision,
        .mode = how->mode,
        .workspace_limit_bytes = how->limit_bytes,
        .batches = how->batches[0] ? how->batches : (const int[]){1},
        .batch_count = 1 + !!how->batches[1] + !!how->batches[2],
    };

    cvd_tuner *tuner;
    cvd_plan plans[CVD_COUNT(how->batches)];
    cvd_device *device = fake_device(&how->script);
    const cvd_offline_query named = {options.cache_paths, options.cache_count, device->key,
                                     .offer = cvd_cuda_offer};
    if (how->recorded)
        assert_ok(cvd_offline_device_open(&device, &named, &run->err), &run->err);
    assert_ok(cvd_tuner_open(&tuner, device, &options, &run->err), &run->err);
    run->status = cvd_tuner_plan(tuner, &job, plans, &run->err);
    run->counts = cvd_tuner_counts(tuner);
    if (run->status == CVD_OK)
        describe(run, tuner, &job, &plans[0], !how->recorded);
    for (int i = 0; run->status == CVD_OK && i < job.batch_count; i++)
        cvd_plan_free(&plans[i]);
    cvd_tuner_close(tuner);
    if (how->recorded)
        cvd_device_close(device);
    cvd_graph_destroy(graph);
}

outcome tune(const setup *how)
{
    outcome run = {0};
    const int log = memfd_create("stderr", 0), saved = dup(STDERR_FILENO);
    ck_assert(log >= 0 && saved >= 0);
    fcntl(log, F_SETFL, O_APPEND);
    dup2(log, STDERR_FILENO);
    set_fast_forward(how->time);
    start(how, &run);
    set_fast_forward((fast_forward){0});
    dup2(saved, STDERR_FILENO);
    ck_assert_int_ge(pread(log, run.log, sizeof run.log - 1, 0), 0);
    close(log);
    close(saved);
    run.warnings = count_of(run.log, "warning:");
    ck_assert_msg(!strstr(run.log, "Sanitizer"), "%.2000s", run.log);
    return run;
}

outcome tune_to(const setup *how, const char *plan)
{
    const outcome run = tune(how);
    assert_ok(run.status, &run.err);
    ck_assert_msg(strcmp(run.plan, plan) == 0, "chose \"%s\", not \"%s\"\n%.2000s", run.plan, plan,
                  run.log);
    return run;
}

cvd_status rule(const setup *how, const char *text, const char *layer)
{
    cvd_graph *graph = chain_graph(how->layers ? how->layers : "c", "net");
    const cvd_tuning_job job = {"net", graph, .batches = (const int[]){1}, .batch_count = 1};
    const bool undo = *text == '!';
    cvd_override_edit edit = {.is_pin = text[undo] == '+',
                              .undo = undo,
                              .device = layer ? fake_device(&how->script) : NULL,
                              .job = layer ? &job : NULL,
                              .layer = layer && *layer != '*' ? layer : NULL};
    sscanf(text + undo + 1, "%15s %15s", edit.name.algorithm, edit.name.config);
    const char *path = how->caches[1] ? how->caches[1] : how->caches[0] ? how->caches[0] : CACHE;
    int64_t count;
    cvd_error err;
    const cvd_status status = cvd_override_apply(&edit, path, &count, &err);
    cvd_graph_destroy(graph);
    return status;
}

const cvd_entry *entry_of(const outcome *run, const char *algorithm)
{
    int i = 0;
    while (i < run->report.entry_count &&
           strcmp(run->entries[i].candidate.algorithm->name, algorithm) != 0)
        i++;
    ck_assert_msg(i < run->report.entry_count, "%s is not in the report", algorithm);
    return &run->entries[i];
}

static int keep_first(void *first, int columns, char **values, char **names)
{
    (void)columns, (void)names;
    *(int64_t *)first = values[0] ? strtoll(values[0], NULL, 10) : 0;
    return 0;
}

int64_t query(const char *path, const char *sql)
{
    sqlite3 *db;
    int64_t first = 0;
    ck_assert_int_eq(sqlite3_open(path, &db), SQLITE_OK);
    ck_assert_msg(sqlite3_exec(db, sql, keep_first, &first, NULL) == SQLITE_OK, "%s: %s", sql,
                  sqlite3_errmsg(db));
    sqlite3_close(db);
    return first;
}

uint64_t file_hash(const char *path)
{
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "%s is gone", path);
    uint64_t hash = 1;
    for (int byte; (byte = getc(file)) != EOF;)
        hash = hash * 1000003 + byte;
    fclose(file);
    return hash;
}

int count_of(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static bool signals_are_default(void)
{
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    return !sigismember(&blocked, SIGTERM) && signal(SIGHUP, SIG_DFL) == SIG_DFL;
}

static int race(const char *script_hex)
{
    fake_script script;
    if (strlen(script_hex) != 2 * sizeof script || !signals_are_default())
        return 3;
    for (size_t i = 0; i < sizeof script; i++) {
        const char digits[] = {script_hex[2 * i], script_hex[2 * i + 1], '\0'};
        ((unsigned char *)&script)[i] = strtoul(digits, NULL, 16);
    }
    cvd_error err;
    return cvd_racer_serve(fake_device(&script), &err) == CVD_OK ? 0 : 1;
}

static char root[256];

static void enter_new_folder(void)
{
    char folder[sizeof root + 8];
    snprintf(folder, sizeof folder, "%s/XXXXXX", root);
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int rig_main(int argc, char **argv, const char *name, void (*add)(TCase *))
{
    if (argc == 3 && strcmp(argv[1], "racer") == 0)
        return race(argv[2]);
    const char *temporary = getenv("TMPDIR");
    snprintf(root, sizeof root, "%s/convd-tune-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(root))
        return EXIT_FAILURE;

    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, enter_new_folder, NULL);
    add(tests);
    Suite *suite = suite_create(name);
    suite_add_tcase(suite, tests);
    const int status = run_suite(suite);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return status;
}
