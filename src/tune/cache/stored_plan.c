#include "tune/cache/stored_plan.h"

#include "base/hash.h"
#include "graph/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Frees the text, and gives its hash unless it is incomplete. */
static cvd_status hash_and_free(cvd_text *text, uint64_t *hash, cvd_error *err)
{
    const bool failed = text->failed;
    *hash = cvd_hash_text(CVD_HASH_START, text->data ? text->data : "");
    cvd_text_free(text);
    return failed ? cvd_fail(err, CVD_ENOMEM, "hash a plan: out of host memory") : CVD_OK;
}

/* Names a tensor by where it comes from, since its index depends on how the graph was built. */
static void append_source(cvd_text *text, const cvd_graph *graph, int tensor)
{
    if (graph->tensors[tensor].producer != CVD_NO_LAYER) {
        cvd_text_printf(text, " layer%d", graph->tensors[tensor].producer);
        return;
    }
    for (int i = 0; i < graph->input_count; i++)
        if (graph->inputs[i].tensor == tensor)
            cvd_text_printf(text, " input%d", i);
}

cvd_status cvd_plan_key_describe(cvd_plan_key *key, cvd_error *err)
{
    const cvd_graph *graph = cvd_graph_apart(key->job->graph);
    cvd_text text = {0};
    for (int i = 0; i < graph->input_count; i++)
        cvd_text_printf(&text, "%s%s", i ? " " : "",
                        cvd_shape_format(&graph->tensors[graph->inputs[i].tensor].shape).text);
    snprintf(key->inputs, sizeof key->inputs, "%s", text.data ? text.data : "");

    /* Batch and precision are fixed here, so that all of a model's plans share one hash. */
    for (int i = 0; i < graph->layer_count; i++) {
        int tensors[CVD_MAX_VALUES];
        const cvd_step step = cvd_step_from_layers(graph, &i, 1, 1, CVD_FP32, tensors);
        cvd_text_printf(&text, "\n");
        cvd_step_key(&step, &text);
        for (int j = 0; j < graph->layers[i].input_count; j++)
            append_source(&text, graph, graph->layers[i].inputs[j]);
    }
    cvd_text_printf(&text, "\noutputs");
    int outputs[CVD_MAX_PORTS] = {0}; /* in the file's order */
    for (int i = 0; i < graph->output_count; i++)
        outputs[graph->hidden_output_count ? graph->outputs[i].declared.file_position : i] =
            graph->outputs[i].tensor;
    for (int i = 0; i < graph->output_count; i++)
        append_source(&text, graph, outputs[i]);

    uint64_t hash;
    CVD_TRY(hash_and_free(&text, &hash, err));
    snprintf(key->graph, sizeof key->graph, "%016" PRIx64, hash);
    return CVD_OK;
}

cvd_choice cvd_plan_choice(const cvd_tuning_job *job, int batch, const cvd_group *group)
{
    cvd_choice choice = {.graph = job->graph,
                         .batch = batch,
                         .precision = job->precision,
                         .layer_count = group->layer_count};
    cvd_step_from_layers(job->graph, group->layers, group->layer_count, batch, job->precision,
                         choice.tensors);
    for (int i = 0; i < group->layer_count; i++)
        choice.layers[i] = group->layers[i];
    return choice;
}

cvd_status cvd_plan_seal(cvd_plan *plan, cvd_error *err)
{
    cvd_text text = {0};
    for (int i = 0; i < plan->choice_count; i++) {
        const cvd_candidate *candidate = &plan->choices[i].candidate;
        const cvd_step step = cvd_choice_step(&plan->choices[i]);
        cvd_step_key(&step, &text);
        cvd_text_printf(&text, "\n%s %d %s\n", candidate->algorithm->name,
                        candidate->algorithm->revision, candidate->config.text);
    }
    return hash_and_free(&text, &plan->hash, err);
}

/* Marks the group's layers as done, if none was and each one's producers are. A tensor that another
 * step keeps to itself cannot be missed here: it is inner only if nothing else reads it. */
static bool take_layers(const cvd_graph *graph, const cvd_group *group, bool *done)
{
    for (int i = 0; i < group->layer_count; i++) {
        const int index = group->layers[i];
        if (index < 0 || index >= graph->layer_count || done[index] ||
            (i > 0 && index < group->layers[i - 1]))
            return false;
        const cvd_layer *layer = &graph->layers[index];
        for (int j = 0; j < layer->input_count; j++) {
            const int producer = graph->tensors[layer->inputs[j]].producer;
            if (producer != CVD_NO_LAYER && !done[producer])
                return false;
        }
        done[index] = true;
    }
    return group->layer_count > 0;
}

/* Takes the views from *next up to layer `end`, and returns how many they are. A view whose
 * producers are not done stays undone, and so spoils the plan. */
static int take_views(const cvd_graph *graph, int *next, int end, bool *done)
{
    int count = 0;
    for (; *next < end && *next < graph->layer_count; ++*next)
        count +=
            cvd_layer_is_view(graph, *next) && take_layers(graph, &(cvd_group){{*next}, 1}, done);
    return count;
}

static bool holds_view(const cvd_graph *graph, const cvd_group *group)
{
    bool found = false;
    for (int i = 0; i < group->layer_count; i++)
        found |= cvd_layer_is_view(graph, group->layers[i]);
    return found;
}

static bool restore_choice(const cvd_plan_key *key, const cvd_stored_step *stored, cvd_choice *out)
{
    *out = cvd_plan_choice(key->job, key->batch, &stored->group);
    out->seconds = stored->seconds;
    cvd_problem *problem;
    cvd_error ignored;
    const cvd_step step = cvd_choice_step(out);
    return cvd_problem_table_find(key->problems, &step, &problem, &ignored) == CVD_OK &&
           cvd_problem_offers(problem, key->device, &stored->name, &out->candidate) &&
           out->candidate.config.workspace_bytes <= key->job->workspace_limit_bytes;
}

bool cvd_plan_restore(const cvd_plan_key *key, const cvd_stored_step *steps, int count,
                      uint64_t hash, cvd_plan *out)
{
    const cvd_graph *graph = key->job->graph;
    cvd_plan plan = {.batch = key->batch, .choice_count = count, .source = "cache", .locked = true};
    plan.choices = calloc((size_t)count + 1, sizeof *plan.choices);
    bool *done = calloc((size_t)graph->layer_count + 1, sizeof *done);
    bool usable = plan.choices && done;
    int layer_count = 0, next_view = 0;
    for (int i = 0; usable && i < count; i++) {
        const cvd_group *group = &steps[i].group;
        const int last = group->layer_count ? group->layers[group->layer_count - 1] : 0;
        layer_count += take_views(graph, &next_view, last, done);
        usable = take_layers(graph, group, done) && !holds_view(graph, group) &&
                 restore_choice(key, &steps[i], &plan.choices[i]);
        layer_count += group->layer_count;
    }
    layer_count += usable ? take_views(graph, &next_view, graph->layer_count, done) : 0;
    free(done);

    cvd_error ignored;
    usable = usable && layer_count == graph->layer_count &&
             cvd_plan_seal(&plan, &ignored) == CVD_OK && plan.hash == hash;
    if (usable)
        *out = plan;
    else
        cvd_plan_free(&plan);
    return usable;
}
