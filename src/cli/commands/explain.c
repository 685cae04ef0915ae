/* convd explain: builds a JSON document of each plan, and draws the tables from that. */
#include "cli/models/setup.h"
#include "cli/output.h"
#include "planner/cover.h"
#include "tune/report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { RUNNERS_UP_PRINTED = 3 };

static const cvd_column columns[] = {
    {"layer", "layer", CVD_CELL_TEXT, 0},
    {"us", "us", CVD_CELL_FIXED, 2},
    {"floor_us", "floor us", CVD_CELL_FIXED, 2},
    {"bound", "bound by", CVD_CELL_TEXT, 0},
    {"speedup_over_direct", "x direct", CVD_CELL_FIXED, 2},
    {"speedup_over_heuristic", "x heuristic", CVD_CELL_FIXED, 2},
    {"workspace_bytes", "workspace", CVD_CELL_BYTES, 0},
    {"error", "error", CVD_CELL_EXPONENT, 1},
    {"algorithm", "winner", CVD_CELL_TEXT, 0},
    {"config", "configuration", CVD_CELL_TEXT, 0},
    {"shape", "shape", CVD_CELL_TEXT, 0}, /* last, as a fused step's is very long */
    {0},
};

/* The tuner gives 0 for a time that it does not know. NaN spreads that to ratios and sums. */
static double microseconds(double seconds)
{
    return seconds > 0 ? seconds * 1e6 : NAN;
}

static double entry_us(const cvd_report *report, int index)
{
    return index == CVD_NO_ENTRY ? NAN : microseconds(report->entries[index].seconds);
}

static void put_entry(cJSON *object, const cvd_candidate *candidate, double us, double error)
{
    cvd_put_candidate(object, candidate);
    cvd_put_measure(object, "us", us);
    cvd_put_count(object, "workspace_bytes", candidate->config.workspace_bytes);
    cvd_put_measure(object, "error", error);
}

static void put_losers(cJSON *row, const cvd_report *report)
{
    cJSON *runners_up = cJSON_AddArrayToObject(row, "runners_up");
    cJSON *unchecked = cJSON_AddArrayToObject(row, "unchecked");
    cJSON *excluded = cJSON_AddArrayToObject(row, "excluded");
    uint64_t not_raced = 0;
    for (int i = 0; i < report->entry_count; i++) {
        const cvd_entry *entry = &report->entries[i];
        if (i == report->winner)
            continue;
        if (entry->outcome == CVD_OUTCOME_NOT_RACED) {
            not_raced++;
        } else if (entry->outcome == CVD_OUTCOME_OK) {
            put_entry(cvd_put_row(runners_up), &entry->candidate, entry_us(report, i),
                      entry->error);
        } else if (entry->outcome == CVD_OUTCOME_UNCHECKED) {
            put_entry(cvd_put_row(unchecked), &entry->candidate, entry_us(report, i), NAN);
        } else {
            cJSON *loser = cvd_put_row(excluded);
            cvd_put_candidate(loser, &entry->candidate);
            cvd_put_text(loser, "outcome", cvd_outcome_name(entry->outcome));
            cvd_put_text(loser, "reason", entry->fault);
        }
    }
    cvd_put_count(row, "not_raced", not_raced);

    cJSON *refused = cJSON_AddArrayToObject(row, "refused");
    for (int i = 0; i < report->refusal_count; i++) {
        cJSON *refusal = cvd_put_row(refused);
        cvd_put_text(refusal, "algorithm", report->refusals[i].algorithm->name);
        cvd_put_text(refusal, "reason", report->refusals[i].reason);
    }
}

static void put_fusion(cJSON *row, const cvd_choice *choice, const cvd_report *report)
{
    const bool chosen = choice->layer_count > 1;
    if (!chosen && !report->rival)
        return;
    cJSON *fusion = cJSON_AddObjectToObject(row, "fusion");
    cJSON_AddBoolToObject(fusion, "chosen", chosen);
    cvd_put_text(fusion, "algorithm", (chosen ? choice->candidate.algorithm : report->rival)->name);
    cvd_put_measure(fusion, "us", microseconds(chosen ? choice->seconds : report->rival_seconds));
    cvd_put_measure(fusion, "parts_us",
                    microseconds(chosen ? report->parts_seconds : report->rival_parts_seconds));
}

static void put_names(cJSON *row, const cvd_graph *graph, const cvd_choice *choice)
{
    cvd_text names = {0}, shape = {0};
    cvd_layers_name(graph, choice->layers, choice->layer_count, &names);
    const cvd_step step = cvd_choice_step(choice);
    cvd_step_summary(&step, &shape);
    cvd_put_text(row, "layer", names.data ? names.data : "");
    cvd_put_text(row, "shape", shape.data ? shape.data : "");
    cvd_text_free(&names);
    cvd_text_free(&shape);
}

/* The precision that a step multiplies in. In an 8-bit network, a convolution may stay in fp16. */
static cvd_precision compute_precision(const cvd_step *step)
{
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++)
        if (node->operation.op == CVD_OP_CONV && cvd_precision_is_quantised(step->precision) &&
            !cvd_node_is_quantised_conv(step, node))
            return CVD_FP16;
    return step->precision;
}

static void put_kept(cJSON *kept, const char *name, const char *reason)
{
    if (!reason)
        return;
    cJSON *entry = cvd_put_row(kept);
    cvd_put_text(entry, "layer", name);
    cvd_put_text(entry, "reason", reason);
}

static void put_kept_in_fp32(cJSON *kept, const cvd_graph *graph, const cvd_layer *layer)
{
    for (const cvd_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++) {
        bool reads = false;
        for (int i = 0; i < layer->input_count; i++)
            reads |= layer->inputs[i] == port->tensor;
        put_kept(kept, port->name, reads ? graph->tensors[port->tensor].fp32_reason : NULL);
    }
    const char *reason = NULL;
    for (int i = 0; !reason && i < layer->output_count; i++)
        reason = graph->tensors[layer->outputs[i]].fp32_reason;
    put_kept(kept, layer->name, reason);
}

static void put_precision(cJSON *row, const cvd_choice *choice)
{
    const cvd_step step = cvd_choice_step(choice);
    cvd_put_text(row, "precision", cvd_precision_name(compute_precision(&step)));
    cJSON *in_fp16 = cJSON_AddArrayToObject(row, "kept_in_fp16");
    cJSON *in_fp32 = cJSON_AddArrayToObject(row, "kept_in_fp32");
    for (int i = 0; i < choice->layer_count; i++) {
        const cvd_layer *layer = &choice->graph->layers[choice->layers[i]];
        if (cvd_precision_is_quantised(choice->precision))
            put_kept(in_fp16, layer->name, layer->fp16_reason);
        put_kept_in_fp32(in_fp32, choice->graph, layer);
    }
}

static double known_rate(double per_s)
{
    return per_s > 0 ? per_s : NAN;
}

/* The roofline: the time that the arithmetic alone, or the memory traffic alone, would take. */
static void put_roofline(cJSON *row, const cvd_device *device, const cvd_choice *choice)
{
    const cvd_step step = cvd_choice_step(choice);
    const double flops = cvd_step_flops(&step), bytes = cvd_step_bytes(&step);
    const double compute_us =
        flops / known_rate(device->peak_flops_per_s[compute_precision(&step)]) * 1e6;
    const double memory_us = bytes / known_rate(device->peak_bytes_per_s) * 1e6;
    cvd_put_count(row, "flops", (uint64_t)flops);
    cvd_put_count(row, "bytes", (uint64_t)bytes);
    if (isnan(compute_us + memory_us)) {
        cJSON_AddNullToObject(row, "floor_us");
        cJSON_AddNullToObject(row, "bound");
        return;
    }
    cvd_put_measure(row, "floor_us", fmax(compute_us, memory_us));
    cvd_put_text(row, "bound", compute_us > memory_us ? "compute" : "memory");
}

static cvd_status put_step(cJSON *row, cvd_tuner *tuner, const cvd_tuning_job *job,
                           const cvd_plan *plan, int index, cvd_error *err)
{
    const cvd_choice *choice = &plan->choices[index];
    cvd_report report;
    CVD_TRY(cvd_tuner_report_choice(tuner, job, plan, index, &report, err));
    const double reported_us = entry_us(&report, report.winner);
    const double us = isnan(reported_us) ? microseconds(choice->seconds) : reported_us;
    put_names(row, job->graph, choice);
    put_precision(row, choice);
    put_entry(row, &choice->candidate, us,
              isnan(reported_us) ? NAN : report.entries[report.winner].error);
    cvd_put_measure(row, "speedup_over_direct", entry_us(&report, report.baseline) / us);
    cvd_put_measure(row, "speedup_over_heuristic", entry_us(&report, report.heuristic) / us);
    if (plan->seconds > 0 && report.fastest != CVD_NO_ENTRY && report.fastest != report.winner) {
        const cvd_entry *fastest = &report.entries[report.fastest];
        put_entry(cJSON_AddObjectToObject(row, "fastest_alone"), &fastest->candidate,
                  microseconds(fastest->seconds), fastest->error);
    }
    cJSON_AddBoolToObject(row, "pinned",
                          report.winner != CVD_NO_ENTRY && report.entries[report.winner].pinned);
    put_losers(row, &report);
    put_fusion(row, choice, &report);
    cvd_report_free(&report);
    return CVD_OK;
}

static cvd_status put_plan(cJSON *document, const cvd_setup *setup, const cvd_tuning_job *job,
                           const cvd_plan *plan, cvd_error *err)
{
    cvd_put_job(document, "model", job, setup->device);
    cvd_put_count(document, "batch", (uint64_t)plan->batch);
    cvd_put_hash(document, "plan_hash", plan->hash);
    cvd_put_text(document, "source", plan->source);
    cJSON_AddBoolToObject(document, "provisional", plan->provisional);
    cJSON *layers = cJSON_AddArrayToObject(document, "layers");
    double total_us = 0, floor_us = 0;
    for (int i = 0; i < plan->choice_count; i++) {
        cJSON *row = cvd_put_row(layers);
        CVD_TRY(put_step(row, setup->tuner, job, plan, i, err));
        put_roofline(row, setup->device, &plan->choices[i]);
        total_us += cvd_get_number(row, "us");
        floor_us += cvd_get_number(row, "floor_us");
    }
    cvd_put_measure(document, "total_us", total_us);
    cvd_put_measure(document, "network_us", microseconds(plan->seconds));
    cvd_put_measure(document, "fastest_alone_network_us", microseconds(plan->first_seconds));
    cvd_put_measure(document, "total_floor_us", floor_us);
    cvd_put_measure(document, "peak_tflops",
                    known_rate(setup->device->peak_flops_per_s[job->precision]) * 1e-12);
    cvd_put_measure(document, "peak_gb_per_s", known_rate(setup->device->peak_bytes_per_s) * 1e-9);
    return CVD_OK;
}

static void begin_note(const char *kind, const cJSON *subject)
{
    const char *config = cvd_get_text(subject, "config");
    printf("    %-10s %s%s%s: ", kind, cvd_get_text(subject, "algorithm"), *config ? " " : "",
           config);
}

static void print_reasons(const cJSON *row, const char *kind)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, cvd_json_find(row, kind))
    {
        const char *outcome = cvd_get_text(item, "outcome");
        begin_note(kind, item);
        printf("%s%s", outcome, *outcome ? ", " : "");
        cvd_print_escaped(cvd_get_text(item, "reason"));
        putchar('\n');
    }
}

static bool is_best_of_its_algorithm(const cJSON *row, const cJSON *runners_up, const cJSON *entry)
{
    const char *algorithm = cvd_get_text(entry, "algorithm");
    for (const cJSON *faster = runners_up->child; faster != entry; faster = faster->next)
        if (strcmp(cvd_get_text(faster, "algorithm"), algorithm) == 0)
            return false;
    return strcmp(cvd_get_text(row, "algorithm"), algorithm) != 0;
}

static void print_kept(const cJSON *row, const char *key, const char *kind)
{
    const cJSON *entry;
    cJSON_ArrayForEach(entry, cvd_json_find(row, key))
    {
        printf("    %-10s ", kind);
        cvd_print_escaped(cvd_get_text(entry, "layer"));
        fputs(": ", stdout);
        cvd_print_escaped(cvd_get_text(entry, "reason"));
        putchar('\n');
    }
}

/* Prints the lines under a layer's row. Of the runners-up, it shows the first few and the best
 * of each other algorithm. */
static void print_notes(const cJSON *row)
{
    const cJSON *runners_up = cvd_json_find(row, "runners_up"), *entry;
    const cJSON *fastest = cvd_json_find(row, "fastest_alone");
    print_kept(row, "kept_in_fp16", "in fp16");
    print_kept(row, "kept_in_fp32", "in fp32");
    if (fastest) {
        begin_note("alone", fastest);
        printf("%.2f us, the fastest alone, but the network is slower with it\n",
               cvd_get_number(fastest, "us"));
    }
    if (cvd_get_flag(row, "pinned")) {
        begin_note("pinned", row);
        puts("`convd cache list` shows the pin");
    }
    int rank = 0;
    cJSON_ArrayForEach(entry, runners_up)
    {
        if (rank++ < RUNNERS_UP_PRINTED || is_best_of_its_algorithm(row, runners_up, entry)) {
            begin_note("runner-up", entry);
            printf("%.2f us\n", cvd_get_number(entry, "us"));
        }
    }
    print_reasons(row, "excluded");
    print_reasons(row, "refused");

    const cJSON *fusion = cvd_json_find(row, "fusion");
    const double fused_us = cvd_get_number(fusion, "us");
    const double parts_us = cvd_get_number(fusion, "parts_us");
    if (!isnan(fused_us + parts_us)) {
        const bool chosen = cvd_get_flag(fusion, "chosen");
        begin_note(chosen ? "fused" : "not fused", fusion);
        printf("%.2f us, against %.2f us for its layers apart\n", fused_us, parts_us);
    }
}

static void print_plan(const cJSON *plan)
{
    cvd_print_escaped(cvd_get_text(plan, "model"));
    fputs(*cvd_get_text(plan, "input_shape") ? " with " : "", stdout);
    cvd_print_escaped(cvd_get_text(plan, "input_shape"));
    printf(" at batch %.0f: %s on %s (%s), plan %s from %s\n\n", cvd_get_number(plan, "batch"),
           cvd_get_text(plan, "precision"), cvd_get_text(plan, "device"),
           cvd_get_text(plan, "device_name"), cvd_get_text(plan, "plan_hash"),
           cvd_get_text(plan, "source"));
    cvd_print_table(cvd_json_find(plan, "layers"), columns, print_notes);
    const double total_us = cvd_get_number(plan, "total_us");
    const double floor_us = cvd_get_number(plan, "total_floor_us");
    putchar('\n');
    if (!isnan(total_us))
        printf("The layers' times add up to %.2f us.\n", total_us);
    if (isnan(floor_us))
        puts("The device's peak rates are unknown, so there are no floors.");
    else
        printf("The layers' floors add up to %.2f us, at %.1f TFLOP/s and %.0f GB/s.\n", floor_us,
               cvd_get_number(plan, "peak_tflops"), cvd_get_number(plan, "peak_gb_per_s"));
    const double network_us = cvd_get_number(plan, "network_us");
    if (!isnan(network_us))
        printf(
            "The network took %.2f us, and %.2f us with the candidates that are fastest alone.\n",
            network_us, cvd_get_number(plan, "fastest_alone_network_us"));
    if (cvd_get_flag(plan, "provisional"))
        puts("The device was busy or noisy, so this plan is provisional until the next `convd "
             "tune`.");
    if (*cvd_get_text(plan, "max_input_shape") && !plan->next) {
        fputs("Requests may choose other sizes, up to ", stdout);
        cvd_print_escaped(cvd_get_text(plan, "max_input_shape"));
        puts(". Their plans follow the nearest one here.");
    }
    if (plan->next)
        putchar('\n');
}

static cvd_status put_plans(cJSON *plans, const cvd_setup *setup, const cvd_loaded_model *loaded,
                            const cvd_batch_list *batches, cvd_error *err)
{
    cvd_tuned tuned;
    cvd_status status = cvd_setup_tune(setup, loaded, batches, &tuned, err);
    for (int i = 0; status == CVD_OK && i < tuned.job.batch_count; i++) {
        cJSON *plan = cvd_put_row(plans);
        if (loaded->model->shape_name)
            cvd_put_text(plan, "input_shape", loaded->model->shape_name);
        cvd_put_size_limit(plan, loaded->model);
        status = put_plan(plan, setup, &tuned.job, &tuned.plans[i], err);
    }
    cvd_tuned_free(&tuned);
    return status;
}

static cvd_status explain(const cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    cJSON *plans = cJSON_CreateArray();
    cvd_status status = CVD_OK;
    for (cvd_loaded_model at = setup->models[0]; at.model && !status;
         at.model = at.model->next_shape)
        status = put_plans(plans, setup, &at, &settings->batches, err);
    if (status == CVD_OK && (settings->json || !plans))
        return cvd_print_json(plans, err);
    if (status == CVD_OK)
        for (const cJSON *plan = plans->child; plan; plan = plan->next)
            print_plan(plan);
    cJSON_Delete(plans);
    return status;
}

cvd_exit cvd_command_explain(const cvd_settings *settings, cvd_error *err)
{
    cvd_setup setup;
    cvd_exit outcome = cvd_setup_open(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(explain(&setup, settings, err));
    cvd_setup_close(&setup);
    return outcome;
}
