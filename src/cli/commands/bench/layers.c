#include "cli/commands/bench/layer_table.h"
#include "cli/models/setup.h"
#include "cli/output.h"
#include "engine/timing.h"
#include "tune/report.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

static const cvd_column columns[] = {
    {"layer", "layer", CVD_CELL_TEXT, 0},
    {"precision", "precision", CVD_CELL_TEXT, 0},
    {"batch", "batch", CVD_CELL_FIXED, 0},
    {"us", "us", CVD_CELL_FIXED, 2},
    {"tflops", "TFLOP/s", CVD_CELL_FIXED, 3},
    {"gb_per_s", "GB/s", CVD_CELL_FIXED, 1},
    {"algorithm", "algorithm", CVD_CELL_TEXT, 0},
    {"config", "configuration", CVD_CELL_TEXT, 0},
    {0},
};

/* One layer at one batch size. */
typedef struct {
    const cvd_setup *setup;
    const cvd_tuning_job *job;
    const cvd_plan *plan;
    cJSON *rows;
} layer_case;

static cJSON *begin_row(const layer_case *s, bool winner)
{
    cJSON *row = cvd_put_row(s->rows);
    cvd_tuning_job job = *s->job;
    job.precision = cvd_choice_step(&s->plan->choices[0]).precision; /* a layer may stay in fp16 */
    cvd_put_job(row, "layer", &job, s->setup->device);
    cvd_put_count(row, "batch", (uint64_t)s->plan->batch);
    cJSON_AddBoolToObject(row, "winner", winner);
    return row;
}

static void put_time(cJSON *row, const cvd_step *step, double seconds)
{
    cvd_put_measure(row, "ms", seconds * 1e3);
    cvd_put_measure(row, "us", seconds * 1e6);
    cvd_put_measure(row, "tflops", cvd_step_flops(step) / seconds * 1e-12);
    cvd_put_measure(row, "gb_per_s", cvd_step_bytes(step) / seconds * 1e-9);
}

static cvd_status time_candidate(const layer_case *s, const cvd_candidate *candidate, bool winner,
                                 cvd_error *err)
{
    cvd_choice choice = s->plan->choices[0];
    choice.candidate = *candidate;
    double seconds;
    if (cvd_time_choice(s->setup->device, &choice, &seconds, err))
        return cvd_wrap(err, "layer %s at batch %d", s->job->name, s->plan->batch);
    cJSON *row = begin_row(s, winner);
    const cvd_step step = cvd_choice_step(&choice);
    put_time(row, &step, seconds);
    cvd_put_candidate(row, candidate);
    cvd_put_count(row, "workspace_bytes", candidate->config.workspace_bytes);
    return CVD_OK;
}

static void put_untimed(const layer_case *s, const cvd_algorithm *algorithm, const char *outcome,
                        const char *reason)
{
    cJSON *row = begin_row(s, false);
    const cvd_step step = cvd_choice_step(&s->plan->choices[0]);
    put_time(row, &step, NAN);
    cvd_put_text(row, "algorithm", algorithm->name);
    cvd_put_text(row, "outcome", outcome);
    cvd_put_text(row, "reason", reason);
}

static bool is_best_of_its_algorithm(const cvd_report *report, int index)
{
    for (int i = 0; i < index; i++)
        if (report->entries[i].candidate.algorithm == report->entries[index].candidate.algorithm)
            return false;
    return true;
}

static cvd_status time_losers(const layer_case *s, cvd_error *err)
{
    const cvd_algorithm *winner = s->plan->choices[0].candidate.algorithm;
    cvd_report report;
    CVD_TRY(cvd_tuner_report_choice(s->setup->tuner, s->job, s->plan, 0, &report, err));
    cvd_status status = CVD_OK;
    for (int i = 0; status == CVD_OK && i < report.entry_count; i++) {
        const cvd_entry *entry = &report.entries[i];
        if (entry->candidate.algorithm == winner || !is_best_of_its_algorithm(&report, i))
            continue;
        if (entry->outcome == CVD_OUTCOME_OK)
            status = time_candidate(s, &entry->candidate, false, err);
        else
            put_untimed(s, entry->candidate.algorithm, cvd_outcome_name(entry->outcome),
                        entry->fault);
    }
    for (int i = 0; i < report.refusal_count; i++)
        put_untimed(s, report.refusals[i].algorithm, "refused", report.refusals[i].reason);
    cvd_report_free(&report);
    return status;
}

static cvd_status time_case(const layer_case *s, bool all_algorithms, cvd_error *err)
{
    assert(s->plan->choice_count == 1);
    CVD_TRY(time_candidate(s, &s->plan->choices[0].candidate, true, err));
    return all_algorithms ? time_losers(s, err) : CVD_OK;
}

static void print_reason(const cJSON *row)
{
    const char *outcome = cvd_get_text(row, "outcome"), *reason = cvd_get_text(row, "reason");
    if (!*outcome)
        return;
    printf("    %s%s", outcome, *reason ? ": " : "");
    cvd_print_escaped(reason);
    putchar('\n');
}

static cvd_status time_layers(const cvd_setup *setup, const cvd_settings *settings,
                              const cvd_instance_options *options, const cvd_layer_table *table,
                              cvd_error *err)
{
    cJSON *rows = cJSON_CreateArray();
    cvd_tuned *tuned;
    cvd_status status = cvd_setup_tune_each(setup, table->models, table->count, options,
                                            &settings->batches, &tuned, err);
    for (size_t i = 0; status == CVD_OK && i < table->count; i++)
        for (int b = 0; status == CVD_OK && b < tuned[i].job.batch_count; b++)
            status = time_case(&(layer_case){setup, &tuned[i].job, &tuned[i].plans[b], rows},
                               settings->all_algorithms, err);
    cvd_tuned_free_each(tuned, table->count);
    if (status == CVD_OK && (settings->json || !rows))
        return cvd_print_json(rows, err);
    if (status == CVD_OK)
        cvd_print_table(rows, columns, print_reason);
    cJSON_Delete(rows);
    return status;
}

cvd_exit cvd_command_bench_layers(const cvd_settings *settings, cvd_error *err)
{
    cvd_layer_table table;
    cvd_setup setup = {0};
    cvd_instance_options options;
    cvd_exit outcome = cvd_exit_for(cvd_layer_table_read(&table, settings->layers, err));
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_setup_open(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_setup_options(&setup, &settings->common, true, &options, err);
    if (outcome == CVD_EXIT_DONE && cvd_precision_is_quantised(options.precision))
        outcome = cvd_exit_for(
            cvd_layer_table_quantise(&table, cvd_precision_quant_type(options.precision), err));
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(time_layers(&setup, settings, &options, &table, err));
    cvd_setup_close(&setup);
    cvd_layer_table_free(&table);
    return outcome;
}
