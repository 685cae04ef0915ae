#include "engine/sizes/new_size.h"

#include "base/arith.h"
#include "engine/internal.h"
#include "graph/open_axes.h"
#include "graph/passes/half_precision.h"

/* Other sizes pick other algorithms, each with its own packing of the weights, and Winograd's are
 * several times their size. Each size has small tables too, such as a detector's anchors. */
enum { PACKINGS = 12, FEW_PACKINGS = 2, TABLES = 8 };
static const int64_t SPARE_BYTES = 16 << 20, MOST_FURTHER_BYTES = 512 << 20;

static cvd_status specialise(cvd_model **out, const cvd_instance *first, const cvd_shape *sizes,
                             cvd_error *err)
{
    CVD_TRY(cvd_model_specialise(out, first->model->open, sizes, err));
    if (cvd_precision_storage(first->info.options.precision) == CVD_F32)
        return CVD_OK;
    return cvd_graph_protect_half_precision((*out)->graph, err);
}

/* An input has a gain and a bias for each channel, and a waveform's samples are its channels. */
static int64_t weight_count(const cvd_graph *graph)
{
    size_t count = 0;
    for (int i = 0; i < graph->input_count; i++)
        count += 2 * (size_t)graph->tensors[graph->inputs[i].tensor].shape.dims[1];
    for (int l = 0; l < graph->layer_count; l++)
        count += cvd_layer_weight_count(graph, &graph->layers[l]);
    return (int64_t)count;
}

static size_t spare_weight_bytes(const cvd_instance *first, const cvd_graph *largest)
{
    const int64_t count = weight_count(first->model->graph);
    const int64_t bytes =
        count * (int64_t)cvd_dtype_bytes(cvd_precision_storage(first->info.options.precision));
    const int64_t table_bytes = cvd_max(weight_count(largest) - count, 0) * (int64_t)sizeof(float);
    return (size_t)(cvd_min(PACKINGS * bytes, FEW_PACKINGS * bytes + MOST_FURTHER_BYTES) +
                    TABLES * table_bytes + SPARE_BYTES);
}

static cvd_status make_room(cvd_instance *first, const cvd_size_planner *planner,
                            const cvd_model *largest, cvd_error *err)
{
    const cvd_tuning_job job = cvd_instance_job(largest, &first->info.options, NULL, 0);
    cvd_plan plan;
    CVD_TRY(cvd_size_planner_plan(planner, &job, 1, &plan, err));
    first->info.options.spare_weight_bytes = spare_weight_bytes(first, largest->graph);
    const cvd_status status = cvd_instance_make_room(first, largest->graph, &plan, 1, err);
    cvd_plan_free(&plan);
    return status;
}

cvd_status cvd_new_size_provide(cvd_instance *first, cvd_size_planner *planner, cvd_error *err)
{
    const cvd_shape *limit = first->model->open->largest;
    for (const cvd_instance *at = first; at; at = at->next_shape) {
        const cvd_tuning_job job = cvd_instance_job(at->model, &at->info.options, NULL, 0);
        for (int i = 0; i < at->info.bucket_count; i++)
            CVD_TRY(cvd_size_planner_learn(planner, &job, &at->plans[i], err));
    }
    cvd_model *largest = NULL;
    const bool failed =
        specialise(&largest, first, limit, err) || make_room(first, planner, largest, err);
    cvd_model_destroy(largest);
    return failed ? cvd_wrap(err, "at its largest size (--max-input-shape)") : CVD_OK;
}

/* The fastest plan may want more workspace than the arena leaves. *out stays zeroed if none fits.
 */
static cvd_status plan_bucket(cvd_plan *out, const cvd_instance *first,
                              const cvd_size_planner *planner, const cvd_model *model, int batch,
                              cvd_error *err)
{
    cvd_tuning_job job = cvd_instance_job(model, &first->info.options, NULL, 0);
    CVD_TRY(cvd_size_planner_plan(planner, &job, batch, out, err));
    while (!cvd_instance_fits(first, model->graph, out)) {
        size_t most_bytes = 0;
        for (int i = 0; i < out->choice_count; i++)
            if (out->choices[i].candidate.config.workspace_bytes > most_bytes)
                most_bytes = out->choices[i].candidate.config.workspace_bytes;
        cvd_plan_free(out);
        job.workspace_limit_bytes = most_bytes / 4;
        if (batch > 1 || most_bytes == 0 || cvd_size_planner_plan(planner, &job, batch, out, err))
            break;
    }
    return CVD_OK;
}

static cvd_status plan_buckets(cvd_plan *plans, int *count, const cvd_instance *first,
                               const cvd_size_planner *planner, const cvd_model *model,
                               int most_rows, cvd_error *err)
{
    int batches[CVD_MAX_BUCKETS];
    const int wanted = cvd_bucket_sizes(model->graph, most_rows, batches);
    /* A larger batch may be too large for any algorithm, and is then left out like the rest. */
    cvd_status status = CVD_OK;
    for (; *count < wanted; ++*count) {
        status = plan_bucket(&plans[*count], first, planner, model, batches[*count], err);
        if (status != CVD_OK || !plans[*count].choices)
            break;
    }
    if (*count > 0 && status != CVD_ENOMEM)
        return CVD_OK;
    CVD_TRY(status);
    return cvd_fail(err, CVD_EINVAL,
                    "%s needs more memory than the model has for its largest size; send a smaller "
                    "one, such as %s, or raise --max-input-shape",
                    model->shape_name, first->model->shape_name);
}

cvd_status cvd_new_size_add(cvd_instance **out, cvd_instance *first,
                            const cvd_size_planner *planner, const cvd_shape *sizes, int most_rows,
                            cvd_error *err)
{
    cvd_model *model = NULL;
    cvd_plan plans[CVD_MAX_BUCKETS] = {0};
    int count = 0;
    if (specialise(&model, first, sizes, err) == CVD_OK &&
        plan_buckets(plans, &count, first, planner, model, most_rows, err) == CVD_OK)
        return cvd_instance_add_shape(out, first, model, plans, count, err);
    for (int i = 0; i < count; i++)
        cvd_plan_free(&plans[i]);
    cvd_model_destroy(model);
    return err->status;
}
