#include "planner/memory_plan.h"

#include "base/arith.h"
#include "graph/placement.h"
#include "planner/arena.h"

#include <stdlib.h>

/* Tensors that share a buffer share one of these too. */
typedef struct {
    int last_step;      /* that touches it; one past the end for the graph's inputs and outputs */
    cvd_buffer *buffer; /* NULL until it is first written */
    int depth;          /* of a step that has it as its first input */
} tensor_use;

typedef struct {
    const cvd_graph *graph;
    tensor_use *uses;
    cvd_buffer *buffers;
    int buffer_count;
} assignment;

static tensor_use *use_of(const assignment *a, int tensor)
{
    return &a->uses[cvd_tensor_home(a->graph, tensor).buffer];
}

static void find_last_steps(const assignment *a, const cvd_plan *plan)
{
    for (int s = 0; s < plan->choice_count; s++) {
        const cvd_choice *choice = &plan->choices[s];
        const cvd_step step = cvd_choice_step(choice);
        for (int v = 0; v < step.value_count; v++)
            use_of(a, choice->tensors[v])->last_step = s;
    }
    for (int i = 0; i < a->graph->input_count; i++)
        use_of(a, a->graph->inputs[i].tensor)->last_step = plan->choice_count;
    for (int i = 0; i < a->graph->output_count; i++)
        use_of(a, a->graph->outputs[i].tensor)->last_step = plan->choice_count;
}

/* The buffer of a residual that this output of the step may take over, or NULL. */
static cvd_buffer *spent_residual(const assignment *a, const cvd_choice *choice,
                                  const cvd_step *step, int index, int value)
{
    int input, output;
    if (!choice->candidate.algorithm->in_place || !cvd_step_residual(step, &input, &output) ||
        output != value || cvd_tensor_home(a->graph, choice->tensors[input]).shared ||
        cvd_tensor_home(a->graph, choice->tensors[output]).shared)
        return NULL;
    const tensor_use *residual = use_of(a, choice->tensors[input]);
    return residual->last_step == index ? residual->buffer : NULL;
}

/* A shared buffer has one pitch to spare, so that cvd_view_bytes from any start stays inside it. */
static cvd_buffer *add_buffer(assignment *a, int tensor, const cvd_view *view, int first_step)
{
    const size_t spare_bytes = cvd_tensor_home(a->graph, tensor).shared
                                   ? (size_t)view->strides[CVD_W] * cvd_dtype_bytes(view->type)
                                   : 0;
    cvd_buffer *buffer = &a->buffers[a->buffer_count++];
    *buffer = (cvd_buffer){.bytes = cvd_view_bytes(view) + spare_bytes, .first_step = first_step};
    return buffer;
}

/* Gives each tensor that needs memory a buffer. */
static void assign_buffers(assignment *a, cvd_precision precision, cvd_memory_plan *memory_plan)
{
    const cvd_plan *plan = memory_plan->plan;
    for (int i = 0; i < a->graph->input_count; i++) {
        const int tensor = a->graph->inputs[i].tensor;
        const cvd_view view = cvd_tensor_view(a->graph, tensor, plan->batch, precision);
        tensor_use *input = use_of(a, tensor);
        input->buffer = add_buffer(a, tensor, &view, 0);
        input->buffer->last_step = input->last_step;
    }
    for (int s = 0; s < plan->choice_count; s++) {
        const cvd_choice *choice = &plan->choices[s];
        const cvd_step step = cvd_choice_step(choice);
        memory_plan->depths[s] = use_of(a, choice->tensors[step.nodes[0].inputs[0]])->depth;
        for (int v = 0; v < step.value_count; v++) {
            if (step.values[v].role != CVD_VALUE_OUTPUT)
                continue;
            tensor_use *output = use_of(a, choice->tensors[v]);
            output->depth = memory_plan->depths[s] + 1;
            if (!output->buffer)
                output->buffer = spent_residual(a, choice, &step, s, v);
            if (!output->buffer)
                output->buffer = add_buffer(a, choice->tensors[v], &step.values[v].view, s);
            output->buffer->last_step = output->last_step;
        }
    }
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
        /* A stored plan may be one that keeps the tensors apart. */
        assignment a = {plan->choice_count ? plan->choices[0].graph : set->graph, uses, buffers, 0};
        find_last_steps(&a, plan);
        assign_buffers(&a, set->precision, memory_plan);
        size_t arena_bytes = 0;
        status = cvd_arena_place(buffers, a.buffer_count, &arena_bytes, err);
        for (int t = 0; t < set->graph->tensor_count; t++)
            memory_plan->offsets[t] =
                use_of(&a, t)->buffer ? use_of(&a, t)->buffer->offset_bytes : 0;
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
