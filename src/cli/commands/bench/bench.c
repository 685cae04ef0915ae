#include "cli/models/setup.h"
#include "cli/output.h"
#include "engine/timing.h"

#include <stdlib.h>

static const cvd_column columns[] = {
    {"input_shape", "input shape", CVD_CELL_TEXT, 0}, /* only where there are several */
    {"model", "model", CVD_CELL_TEXT, 0},
    {"device", "device", CVD_CELL_TEXT, 0},
    {"precision", "precision", CVD_CELL_TEXT, 0},
    {"batch", "batch", CVD_CELL_FIXED, 0},
    {"ms", "ms", CVD_CELL_FIXED, 4},
    {"images_per_s", "images/s", CVD_CELL_FIXED, 1},
    {"tflops", "TFLOP/s", CVD_CELL_FIXED, 3},
    {"source", "plan from", CVD_CELL_TEXT, 0},
    {0},
};

static void put_timing(cJSON *row, const cvd_plan *plan, double seconds)
{
    double flops = 0;
    for (int i = 0; i < plan->choice_count; i++) {
        const cvd_step step = cvd_choice_step(&plan->choices[i]);
        flops += cvd_step_flops(&step);
    }
    cvd_put_count(row, "batch", (uint64_t)plan->batch);
    cvd_put_measure(row, "ms", seconds * 1e3);
    cvd_put_measure(row, "images_per_s", plan->batch / seconds);
    cvd_put_measure(row, "tflops", flops / seconds * 1e-12);
    cvd_put_hash(row, "plan_hash", plan->hash);
    cvd_put_text(row, "source", plan->source);
}

static cvd_status bench_shape(const cvd_setup *setup, const cvd_model *shape,
                              const cvd_tuned *tuned, cJSON *rows, cvd_error *err)
{
    double seconds[CVD_MAX_LIST];
    CVD_TRY(cvd_time_plans(setup->device, &tuned->job, tuned->plans, seconds, err));
    for (int i = 0; i < tuned->job.batch_count; i++) {
        cJSON *row = cvd_put_row(rows);
        cvd_put_job(row, "model", &tuned->job, setup->device);
        if (shape->shape_name)
            cvd_put_text(row, "input_shape", shape->shape_name);
        put_timing(row, &tuned->plans[i], seconds[i]);
    }
    return CVD_OK;
}

static cvd_status bench(const cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    const cvd_loaded_model *loaded = &setup->models[0];
    size_t count = 0;
    for (const cvd_model *at = loaded->model; at; at = at->next_shape)
        count++;
    cvd_model **shapes = calloc(count + 1, sizeof(cvd_model *));
    if (!shapes)
        return cvd_fail(err, CVD_ENOMEM, "list the shapes: out of host memory");
    for (size_t i = 0; i < count; i++)
        shapes[i] = i ? shapes[i - 1]->next_shape : loaded->model;

    cJSON *rows = cJSON_CreateArray();
    cvd_tuned *tuned;
    cvd_status status = cvd_setup_tune_each(setup, shapes, count, &loaded->options,
                                            &settings->batches, &tuned, err);
    for (size_t i = 0; status == CVD_OK && i < count; i++)
        status = bench_shape(setup, shapes[i], &tuned[i], rows, err);
    cvd_tuned_free_each(tuned, count);
    free(shapes);
    if (status == CVD_OK)
        return cvd_print_rows(rows, settings->json, columns + (count == 1), err);
    cJSON_Delete(rows);
    return status;
}

cvd_exit cvd_command_bench(const cvd_settings *settings, cvd_error *err)
{
    if (settings->load.url)
        return cvd_command_bench_url(settings, err);
    if (settings->layers)
        return cvd_command_bench_layers(settings, err);
    cvd_setup setup;
    cvd_exit outcome = cvd_setup_open(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(bench(&setup, settings, err));
    cvd_setup_close(&setup);
    return outcome;
}
