#include "cli/options/settings.h"

#include "base/arith.h"
#include "cli/options/options.h"
#include "graph/quantisation/scales.h"
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONFIG "etc/convd.json"

/* Arguments and variables are separated by spaces. A configuration is written to CONFIG. */
typedef struct {
    const char *why;
    cvd_command_id command;
    const char *arguments, *variables, *config;
    const char *expected; /* part of the description of the settings, or of the error */
} example;

#define SERVE CVD_COMMAND_SERVE
#define BENCH CVD_COMMAND_BENCH

static const example accepted[] = {
    {"defaults", SERVE, "m.json", "HOME=/h", NULL,
     "device=0:0 threads=0 listen=127.0.0.1:8000 json=0 batches=1, "
     "caches=/h/.cache/convd/tuning.db, [- m.json v1 batch=0 queue=0 workers=0 precision=-1 "
     "tuning=0 limit=536870912 weights=- labels=- shapes=]"},
    {"the XDG folder beats the home", SERVE, "m", "HOME=/h XDG_CACHE_HOME=/x", NULL,
     "caches=/x/convd/tuning.db, "},
    {"a relative XDG folder is ignored", SERVE, "m", "HOME=/h XDG_CACHE_HOME=x", NULL,
     "=/h/.cache"},
    {"no home is no cache", SERVE, "m", "", NULL, "caches= "},
    {"both forms of flag, after the model too", SERVE, "--max-batch=3 m --workers 2", "", NULL,
     "batch=3 queue=0 workers=2"},
    {"the last flag wins", SERVE, "m --max-batch 3 --max-batch 5", "", NULL, "batch=5 "},
    {"a switch takes no value", SERVE, "--json m", "", NULL, "json=1"},
    {"a switch can be turned off", SERVE, "m --json=false", "CONVD_JSON=1", NULL, "json=0"},
    {"-- ends the flags", SERVE, "-- --help", "", NULL, "[- --help v1"},
    {"a name", SERVE, "net=a=b.json", "", NULL, "[net a=b.json v1"},
    {"a path with an equals sign", SERVE, "./a=b.json", "", NULL, "[- ./a=b.json v1"},
    {"a numbered GPU", SERVE, "m --device cuda:3", "", NULL, "device=2:3"},
    {"words in any case", SERVE, "m --precision FP16 --tuning Frozen", "", NULL,
     "precision=2 tuning=2"},
    {"a fractional size", SERVE, "m --workspace-limit 1.5KiB", "", NULL, "limit=1536 "},
    {"a decimal unit", SERVE, "m --workspace-limit 2MB", "", NULL, "limit=2000000 "},
    {"no workspace", SERVE, "m --workspace-limit 0", "", NULL, "limit=0 "},
    {"batches keep their order", BENCH, "m --batches 5,1,64", "", NULL, "batches=5,1,64, "},
    {"a table stands in for the model", BENCH, "--layers t.tsv", "", NULL, "batches=1, "},

    {"a variable", SERVE, "m", "CONVD_MAX_QUEUE=9", NULL, "queue=9"},
    {"an empty variable is unset", SERVE, "m", "CONVD_MAX_QUEUE=", NULL, "queue=0"},
    {"lists in variables", SERVE, "m", "CONVD_CACHE=a::b CONVD_INPUT_SHAPE=x=1x2x2,y=3", NULL,
     "caches=a,b, [- m v1 batch=0 queue=0 workers=0 precision=-1 tuning=0 limit=536870912 "
     "weights=- labels=- shapes=x=1x2x2,y=3,]"},
    {"Kubernetes' variables do no harm", SERVE, "m", "CONVD_PORT=tcp://x:1", NULL, "[- m v1"},
    {"another command's variable does no harm", BENCH, "m", "CONVD_LISTEN=:1", NULL, "[- m v1"},

    {"flags beat variables, which beat the file", SERVE, "m --config " CONFIG " --max-batch 1",
     "CONVD_MAX_BATCH=2 CONVD_MAX_QUEUE=2", "{\"max_batch\": 3, \"max_queue\": 3, \"workers\": 3}",
     "batch=1 queue=2 workers=3"},
    {"they beat a model's entry too", SERVE, "--max-batch 1",
     "CONVD_MAX_QUEUE=2 CONVD_CONFIG=" CONFIG,
     "{\"models\": [{\"path\": \"m\", \"max_batch\": 3, \"max_queue\": 3, \"workers\": 3}]}",
     "batch=1 queue=2 workers=3"},
    {"an entry beats the top, for its model alone", SERVE, "--config " CONFIG, "",
     "{\"models\": [{\"path\": \"a\", \"max_batch\": 3}, \"/b\"], \"max_batch\": 4}",
     "etc/a v1 batch=3 queue=0 workers=0 precision=-1 tuning=0 limit=536870912 weights=- "
     "labels=- shapes=][- /b v1 batch=4"},
    {"a stronger source replaces a list", SERVE, "m --cache c --cache d --config " CONFIG,
     "CONVD_CACHE=b", "{\"cache\": \"a\"}", "caches=c,d, "},
    {"paths are relative to the file", SERVE, "m --config " CONFIG, "",
     "{\"cache\": [\"a\", \"/b\"]}", "caches=etc/a,/b, "},
    {"a model's paths too", SERVE, "--config " CONFIG, "",
     "{\"models\": [{\"path\": \"m\", \"weights\": \"w\", \"labels\": \"../l\"}]}",
     "weights=etc/w labels=etc/../l"},
    {"an argument picks a configured model", BENCH, "b --config " CONFIG, "",
     "{\"models\": [\"a\", {\"name\": \"b\", \"path\": \"m\", \"version\": 7}]}", " [b etc/m v7"},
    {"a mark, CRLF, hyphens and JSON's own types", BENCH, "m --config " CONFIG, "",
     "\xef\xbb\xbf{\r\n\"json\": true,\r\n\"batches\": [2, 3], \"max-batch\": \"5\"}\r\n",
     "json=1 batches=2,3, caches= [- m v1 batch=5"},
};

static const example refused[] = {
    {"no model", SERVE, "--json", "", NULL, "no model is given"},
    {"too many models", BENCH, "a b", "", NULL, "one model, and 2"},
    {"a model and a table", BENCH, "a --layers t", "", NULL, "not both"},
    {"a name without a path", SERVE, "net=", "", NULL, "names no file"},
    {"a path without a name", SERVE, "=m", "", NULL, "cannot be a model's name"},
    {"a typo", SERVE, "m --max-bach=3", "", NULL, "--max-bach; did you mean --max-batch?"},
    {"one hyphen", SERVE, "m -workers 3", "", NULL, "did you mean --workers?"},
    {"exchanged letters", SERVE, "m --jsno", "", NULL, "did you mean --json?"},
    {"half a name", SERVE, "m --prec fp16", "", NULL, "did you mean --precision?"},
    {"a port", SERVE, "m --port 8000", "", NULL, "did you mean --listen? It takes HOST:PORT."},
    {"a host", SERVE, "m --host=::", "", NULL, "did you mean --listen?"},
    {"Triton's port", SERVE, "m --http-port=8000", "", NULL, "did you mean --listen?"},
    {"Triton's repository", SERVE, "--model-repository=m", "", NULL, "folder, as an argument"},
    {"a port where nothing listens", BENCH, "m --port 1", "", NULL, "--port; --help lists"},
    {"near another command's flag", SERVE, "m --urls x", "", NULL, "--urls; --help lists"},
    {"near nothing", SERVE, "m --verbose", "", NULL, "--verbose; --help lists"},
    {"another command's flag", SERVE, "m --batches 1", "", NULL, "not an option of this command"},
    {"a missing value", SERVE, "m --cache", "", NULL, "--cache needs a value"},
    {"a flag in place of a value", SERVE, "m --cache --json", "", NULL, "--cache needs a value"},
    {"an empty value", SERVE, "m --cache=", "", NULL, "--cache: the value is empty"},
    {"zero", SERVE, "m --workers 0", "", NULL, "--workers: \"0\" is not a whole number from 1"},
    {"a negative count", SERVE, "m --threads -1", "", NULL, "--threads: \"-1\""},
    {"a count that would wrap", SERVE, "m --max-batch 18446744073709551617", "", NULL, "to 4096"},
    {"a count with a tail", SERVE, "m --max-queue 8x", "", NULL, "\"8x\""},
    {"an unknown unit", SERVE, "m --workspace-limit 5XB", "", NULL, "like 512MiB"},
    {"a size past the limit", SERVE, "m --workspace-limit 99999999999GiB", "", NULL, "1024GiB"},
    {"a size without a number", SERVE, "m --workspace-limit MiB", "", NULL, "like 512MiB"},
    {"a GPU twice", SERVE, "m --device cuda:0,1,0", "", NULL, "different N"},
    {"a time without a unit", SERVE, "m --watchdog 30", "", NULL, "a time like 250us"},
    {"a time past the limit", SERVE, "m --grace-period 25h", "", NULL, "up to 24h"},
    {"no GPU number", SERVE, "m --device cuda:", "", NULL, "not auto, cpu, cuda or cuda:N"},
    {"a precision without kernels", SERVE, "m --precision int4", "", NULL, "int8 or fp8"},
    {"no such precision", SERVE, "m --precision half", "", NULL,
     "not fp32, tf32, fp16, bf16, int8 or fp8"},
    {"no such mode", SERVE, "m --tuning off", "", NULL, "not race, heuristic or frozen"},
    {"no port", SERVE, "m --listen localhost", "", NULL, "not HOST:PORT"},
    {"a port too high", SERVE, "m --listen localhost:65536", "", NULL, "not HOST:PORT"},
    {"a trailing comma", BENCH, "m --batches 1,", "", NULL, "like 1,8,64"},
    {"a repeated batch", BENCH, "m --batches 2,2", "", NULL, "has 2 twice"},
    {"a bad variable", SERVE, "m", "CONVD_WORKERS=x", NULL, "CONVD_WORKERS: \"x\""},
    {"no such file", SERVE, "m --config none.json", "", NULL, "none.json: "},
};

static const struct {
    const char *config, *expected;
} bad_configs[] = {
    {"{\n  \"workers\": 2,,\n}", "line 2"},
    {"[]", "JSON object"},
    {"{\"max_bach\": 1}", "did you mean \"max_batch\"?"},
    {"{\"modles\": []}", "did you mean \"models\"?"},
    {"{\"port\": 8000}", "did you mean \"listen\"? It takes HOST:PORT."},
    {"{\"model_repository\": \"m\"}", "did you mean \"models\"?"},
    {"{\"models\": [{\"model\": \"m\"}]}", "did you mean \"path\"?"},
    {"{\"max_batch\": 1, \"max-batch\": 2}", "given twice"},
    {"{\"workers\": 1.5}", "\"workers\": \"1.5\" is not a whole number"},
    {"{\"workers\": [1]}", "\"workers\": expected N, not a list"},
    {"{\"workers\": null}", "\"workers\": expected N, not null"},
    {"{\"cache\": [1]}", "\"cache\": expected FILE, not a number"},
    {"{\"cache\": []}", "has 0 items"},
    {"{\"config\": \"other.json\"}", "cannot name another"},
    {"{\"models\": {}}", "must be a list"},
    {"{\"models\": [\"a\", {\"name\": \"b\"}]}", "model 2: key \"path\" is missing"},
    {"{\"models\": [{\"path\": \"a\", \"version\": 0}]}", "\"version\""},
    {"{\"models\": [{\"path\": \"a\", \"name\": \"a/b\"}]}", "cannot be a model's name"},
    {"{\"models\": [{\"path\": \"a\", \"device\": \"cpu\"}]}", "goes at the top"},
};

static const char *or_dash(const char *text)
{
    return text ? text : "-";
}

static void describe_list(cvd_text *out, const cvd_text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        cvd_text_printf(out, "%s,", list->items[i]);
}

static void describe(cvd_text *out, const cvd_settings *s)
{
    cvd_text_printf(out, "device=%d:%d threads=%d listen=%s json=%d batches=", s->device.kind,
                    s->device.ordinal, s->threads, s->listen, s->json);
    for (int i = 0; i < s->batches.count; i++)
        cvd_text_printf(out, "%d,", s->batches.items[i]);
    cvd_text_printf(out, " caches=");
    describe_list(out, &s->caches);
    cvd_text_printf(out, " ");
    for (size_t i = 0; i < s->model_count; i++) {
        const cvd_model_settings *m = &s->models[i];
        cvd_text_printf(out,
                        "[%s %s v%d batch=%d queue=%d workers=%d precision=%d tuning=%d limit=%zu "
                        "weights=%s labels=%s shapes=",
                        or_dash(m->name), m->path, (int)m->version, m->max_batch, m->max_queue,
                        m->workers, m->precision, m->tuning, m->workspace_limit_bytes,
                        or_dash(m->weights), or_dash(m->labels));
        describe_list(out, &m->input_shapes);
        cvd_text_printf(out, "]");
    }
}

typedef struct {
    char text[256];
    const char *items[16];
} word_list;

static void split(word_list *out, const char *text)
{
    snprintf(out->text, sizeof out->text, "%s", text);
    char *rest = NULL;
    int count = 0;
    while ((out->items[count] = strtok_r(count ? NULL : out->text, " ", &rest)))
        count++;
}

/* Reads the settings in a folder of its own. */
static void check(const example *e, bool valid)
{
    char folder[] = "/tmp/convd-settings-XXXXXX";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0 && mkdir("etc", S_IRWXU) == 0);
    FILE *file = fopen(CONFIG, "w");
    ck_assert(file && fputs(or_dash(e->config), file) >= 0 && fclose(file) == 0);

    word_list arguments, variables;
    split(&arguments, e->arguments);
    split(&variables, e->variables);
    cvd_settings settings;
    cvd_error err;
    const cvd_status status =
        cvd_settings_read(&settings, e->command, arguments.items, variables.items, &err);
    ck_assert(unlink(CONFIG) == 0 && rmdir("etc") == 0 && rmdir(folder) == 0);

    cvd_text got = {0};
    if (status == CVD_OK)
        describe(&got, &settings);
    else
        cvd_text_printf(&got, "%s", err.text);
    ck_assert_msg((status == CVD_OK) == valid && strstr(got.data, e->expected), "%s: %s", e->why,
                  got.data);
    if (e->config && !valid)
        ck_assert_ptr_eq(strstr(got.data, CONFIG ": "), got.data);
    cvd_text_free(&got);
    cvd_settings_free(&settings);
}

START_TEST(valid_settings_are_read)
{
    check(&accepted[_i], true);
}
END_TEST

START_TEST(invalid_settings_are_refused_with_the_cause)
{
    check(&refused[_i], false);
}
END_TEST

START_TEST(invalid_files_are_refused_with_their_path_and_the_cause)
{
    const char *config = bad_configs[_i].config;
    check(&(example){config, SERVE, "m --config " CONFIG, "", config, bad_configs[_i].expected},
          false);
}
END_TEST

START_TEST(a_list_has_a_limit)
{
    const char *arguments[CVD_MAX_LIST + 3] = {"m"};
    for (int i = 1; i <= CVD_MAX_LIST + 1; i++)
        arguments[i] = "--cache=a";
    cvd_settings settings;
    cvd_error err;
    ck_assert_int_eq(cvd_settings_read(&settings, SERVE, arguments, (const char *[]){NULL}, &err),
                     CVD_EINVAL);
    ck_assert_str_eq(err.text, "--cache: it may be given 64 times at most");
    cvd_settings_free(&settings);
}
END_TEST

/* cvd_parse_choice stores an index, so a row's words must keep the order of its enum. */
START_TEST(choices_give_the_values_of_their_names)
{
    cvd_model_settings model;
    const cvd_option_target target = {.model = &model};
    cvd_error err;
    for (cvd_precision precision = 0; precision < CVD_PRECISION_COUNT; precision++) {
        ck_assert(!cvd_option_set(&target, cvd_option_find("precision", CVD_SPELL_KEY),
                                  cvd_precision_name(precision), &err));
        ck_assert_int_eq(model.precision, precision);
    }
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++) {
        ck_assert(!cvd_option_set(&target, cvd_option_find("simulate", CVD_SPELL_KEY),
                                  cvd_quant_type_name(type), &err));
        ck_assert_int_eq(model.simulate, type);
    }
    const cvd_option *tuning = cvd_option_find("tuning", CVD_SPELL_KEY);
    ck_assert(!cvd_option_set(&target, tuning, "heuristic", &err));
    ck_assert_int_eq(model.tuning, CVD_TUNING_HEURISTIC);
    ck_assert_int_eq(cvd_option_set(&target, tuning, "rac", &err), CVD_EINVAL);
    ck_assert_str_eq(err.text, "\"rac\" is not race, heuristic or frozen");
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("settings");
    TCase *tests = tcase_create("reading");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, valid_settings_are_read, 0, CVD_COUNT(accepted));
    tcase_add_loop_test(tests, invalid_settings_are_refused_with_the_cause, 0, CVD_COUNT(refused));
    tcase_add_loop_test(tests, invalid_files_are_refused_with_their_path_and_the_cause, 0,
                        CVD_COUNT(bad_configs));
    tcase_add_test(tests, a_list_has_a_limit);
    tcase_add_test(tests, choices_give_the_values_of_their_names);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
