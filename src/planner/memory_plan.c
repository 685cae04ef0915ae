#include "planner/memory_plan.h"

#include "base/arith.h"
#include "planner/arena.h"

#include <stdlib.h>

typedef struct {
    int last_step; /* that touches it; one past the end for the graph's inputs and outputs */
    int buffer;
    int depth; /* of a step that has it as its first input */
} tensor_use;

static void find_last_steps(tensor_use *uses, const cvd_graph *graph, const cvd_plan *plan)
{
    for (int s = 0; s < plan->choice_count; s++) {
        const cvd_choice *choice = &plan->choices[s];
        const cvd_step step = cvd_choice_step(choice);
        for (int v = 0; v < step.value_count; v++)
            uses[choice->tensors[v]].last_step = s;
    }
    for (int i = 0; i < graph->input_count; i++)
        uses[graph->inputs[i].tensor].last_step = plan->choice_count;
    for (int i = 0; i < graph->output_count; i++)
        uses[graph->outputs[i].tensor].last_step = plan->choice_count;
}

/* The residual whose memory this output of the step may take, or NULL. */
static const tensor_use *spent_residual(const tensor_use *uses, const cvd_choice *choice,
                                        const cvd_step *step, int index, int value)
{
    int input, output;
    if (!choice->candidate.algorithm->in_place || !cvd_step_residual(step, &input, &output) ||
        output != value)
        return NULL;
    const tensor_use *residual = &uses[choice->tensors[input]];
    return residual->last_step == index ? residual : NULL;
}

/* Gives each tensor that needs memory a buffer, and returns how many there are. */
static int assign_buffers(cvd_buffer *buffers, tensor_use *uses, const cvd_plan_set *set,
                          cvd_memory_plan *memory_plan)
{
    const cvd_plan *plan = memory_plan->plan;
    int count = 0;
    for (int i = 0; i < set->graph->input_count; i++) {
        const int tensor = set->graph->inputs[i].tensor;
        const cvd_view view = cvd_tensor_view(set->graph, tensor, plan->batch, set->precision);
        uses[tensor].buffer = count;
        buffers[count++] =
            (cvd_buffer){.bytes = cvd_view_bytes(&view), .last_step = uses[tensor].last_step};
    }
    for (int s = 0; s < plan->choice_count; s++) {
        const cvd_choice *choice = &plan->choices[s];
        const cvd_step step = cvd_choice_step(choice);
        memory_plan->depths[s] = uses[choice->tensors[step.nodes[0].inputs[0]]].depth;
        for (int v = 0; v < step.value_count; v++) {
            const cvd_value *value = &step.values[v];
            if (value->role != CVD_VALUE_OUTPUT)
                continue;
            const tensor_use *residual = spent_residual(uses, choice, &step, s, v);
            tensor_use *output = &uses[choice->tensors[v]];
            output->depth = memory_plan->depths[s] + 1;
            output->buffer = residual ? residual->buffer : count++;
            if (!residual)
                buffers[output->buffer] =
                    (cvd_buffer){.bytes = cvd_view_bytes(&value->view), .first_step = s};
            buffers[output->buffer].last_step = output->last_step;
        }
    }
    return count;
}

static void make_room_for(cvd_plan_set *set, const cvd_plan *plan, size_t arena_bytes)
{
    set->largest_batch = (int)cvd_max(set->largest_batch, plan->batch);
    if (arena_bytes > set->arena_bytes)
        set->arena_bytes = arena_bytes;
    for (int s = 0; s < plan->choice_count; s++) {
        const size_t workspace_bytes = plan->choices[s].candidate.config.workspace_bytes;
        if (workspace_bytes > set->workspace_bytes)
            set->workspace_bytes = workspace_bytes;
    }
}

static cvd_status add_plan(cvd_plan_set *set, const cvd_plan *plan, cvd_error *err)
{
    const size_t tensor_count = (size_t)set->graph->tensor_count;
    cvd_memory_plan *memory_plan = &set->plans[set->count++];
    memory_plan->plan = plan;
    memory_plan->offsets = calloc(tensor_count, sizeof *memory_plan->offsets);
    memory_plan->depths = calloc((size_t)plan->choice_count + 1, sizeof *memory_plan->depths);
    tensor_use *uses = calloc(tensor_count, sizeof *uses);
    cvd_buffer *buffers = calloc(tensor_count, sizeof *buffers);

    cvd_status status;
    if (memory_plan->offsets && memory_plan->depths && uses && buffers) {
        find_last_steps(uses, set->graph, plan);
        size_t arena_bytes = 0;
        status = cvd_arena_place(buffers, assign_buffers(buffers, uses, set, memory_plan),
                                 &arena_bytes, err);
        for (size_t t = 0; t < tensor_count; t++)
            memory_plan->offsets[t] = buffers[uses[t].buffer].offset_bytes;
        make_room_for(set, plan, arena_bytes);
    } else {
        status = cvd_fail(err, CVD_ENOMEM, "plan batch %d: out of host memory", plan->batch);
    }
    free(uses);
    free(buffers);
    return status;
}

cvd_status cvd_plan_set_make(cvd_plan_set *out, const cvd_graph *graph, cvd_precision precision,
                             const cvd_plan *plans, int count, cvd_error *err)
{
    *out = (cvd_plan_set){0};
    cvd_plan_set set = {.graph = graph, .precision = precision};
    set.plans = calloc((size_t)count, sizeof *set.plans);
    if (!set.plans)
        return cvd_fail(err, CVD_ENOMEM, "make plans: out of host memory");
    for (int i = 0; i < count; i++) {
        const cvd_status status = add_plan(&set, &plans[i], err);
        if (status != CVD_OK) {
            cvd_plan_set_free(&set);
            return status;
        }
    }
    *out = set;
    return CVD_OK;
}

void cvd_plan_set_free(cvd_plan_set *set)
{
    for (int i = 0; i < set->count; i++) {
        free(set->plans[i].offsets);
        free(set->plans[i].depths);
    }
    free(set->plans);
    *set = (cvd_plan_set){0};
}
