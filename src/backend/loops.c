#include "backend/loops.h"

#include "backend/weights.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Keeps the loops sorted by their stride in the access `leader`. */
static void insert_loop(cvd_loops *loops, int size, const int64_t strides[CVD_ACCESSES], int leader)
{
    if (size == 1)
        return;
    int at = loops->count++;
    for (; at > 0 && llabs(loops->strides[at - 1][leader]) > llabs(strides[leader]); at--) {
        loops->sizes[at] = loops->sizes[at - 1];
        memcpy(loops->strides[at], loops->strides[at - 1], sizeof loops->strides[at]);
    }
    loops->sizes[at] = size;
    memcpy(loops->strides[at], strides, sizeof loops->strides[at]);
}

/* Whether a loop of this size and these strides carries on where the slowest so far ends. */
static bool continues(const cvd_loops *loops, int size, const int64_t strides[CVD_ACCESSES])
{
    const int last = loops->count - 1;
    for (int access = 0; access < CVD_ACCESSES; access++)
        if (strides[access] != loops->strides[last][access] * loops->sizes[last])
            return false;
    return (int64_t)size * loops->sizes[last] <= INT_MAX;
}

static cvd_loops merge_loops(const cvd_loops *sorted)
{
    cvd_loops merged = {.items = 1, .sizes = {1}};
    for (int loop = 0; loop < sorted->count; loop++) {
        const int size = sorted->sizes[loop];
        merged.items *= size;
        if (merged.count > 0 && continues(&merged, size, sorted->strides[loop])) {
            merged.sizes[merged.count - 1] *= size;
            continue;
        }
        memcpy(merged.strides[merged.count], sorted->strides[loop], sizeof merged.strides[0]);
        merged.sizes[merged.count++] = size;
    }
    merged.count += merged.count == 0;
    return merged;
}

static int64_t elements_of(cvd_stride stride, int64_t pitch)
{
    return stride.pixels * pitch + stride.channels;
}

cvd_coalesced cvd_coalesce_loops(const cvd_step *step, const cvd_node *node)
{
    const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
    const cvd_access *accesses[CVD_ACCESSES] = {&nest->operands[0], &nest->operands[1],
                                                &nest->output};
    const cvd_view *output = cvd_node_output(step, node);
    int64_t pitches[CVD_ACCESSES] = {[CVD_OUT] = output->strides[CVD_W]};
    int64_t strides[CVD_ACCESSES] = {[CVD_OUT] = output->strides[CVD_N]};
    cvd_coalesced coalesced = {0};
    assert(nest->operand_count <= CVD_MAX_OPERANDS);
    for (int i = 0; i < nest->operand_count; i++) {
        if (!accesses[i]->in_weights) {
            const cvd_view *view = cvd_node_input(step, node, cvd_nest_input(nest, i));
            pitches[i] = view->strides[CVD_W];
            strides[i] = view->strides[CVD_N];
        }
        coalesced.starts[i] = elements_of(accesses[i]->start, pitches[i]);
    }

    cvd_loops outer = {0}, inner = {0};
    insert_loop(&outer, nest->per_image ? (int)output->dims[CVD_N] : 1, strides, CVD_OUT);
    for (int axis = 0; axis < nest->rank; axis++) {
        for (int access = 0; access < CVD_ACCESSES; access++)
            strides[access] = elements_of(accesses[access]->steps[axis], pitches[access]);
        bool is_inner = cvd_axis_in(nest->marked, axis);
        if (is_inner && nest->extent) {
            coalesced.tap_stride = strides[CVD_X];
            strides[CVD_X] = 0;
            strides[CVD_Y] = nest->operand_count > 1 ? strides[CVD_Y] : 1;
            is_inner = false;
        }
        insert_loop(is_inner ? &inner : &outer, nest->sizes[axis], strides,
                    is_inner ? CVD_X : CVD_OUT);
    }
    coalesced.outer = merge_loops(&outer);
    coalesced.inner = merge_loops(&inner);
    return coalesced;
}

cvd_status cvd_loop_args_bind(void *state, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    const cvd_node *node = &step->nodes[0];
    const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
    const cvd_operation *operation = &node->operation;
    const bool resamples = operation->op == CVD_OP_RESAMPLE;
    cvd_loop_args *bound = state;
    *bound = (cvd_loop_args){.coalesced = cvd_coalesce_loops(step, node),
                             .d_output = binding->d_values[node->output],
                             .function = cvd_operation_function(operation),
                             .taps = resamples ? operation->resample.taps : 0,
                             .extent = nest->extent,
                             .weight_count = nest->weight_count,
                             .activation = operation->activation};
    if (resamples || operation->op == CVD_OP_REDUCE)
        bound->fold = resamples ? operation->resample.fold : operation->reduce.fold;
    if (operation->op == CVD_OP_NORMALISE)
        bound->function.alpha = operation->normalise.epsilon;
    const size_t count = (size_t)nest->weight_count;
    if (count > 0)
        CVD_TRY(cvd_weight_pool_floats(binding->weights, node->weights, count, count,
                                       &bound->d_weights, err));
    for (int i = 0; i < nest->operand_count; i++) {
        bound->in_weights[i] = nest->operands[i].in_weights;
        if (bound->in_weights[i])
            bound->d_operands[i] = bound->d_weights;
        else
            bound->d_operands[i] = binding->d_values[node->inputs[cvd_nest_input(nest, i)]];
    }
    return CVD_OK;
}

bool cvd_loops_vectorise(const cvd_loop_args *bound, int width)
{
    const cvd_coalesced *coalesced = &bound->coalesced;
    const cvd_loops *loops = &coalesced->outer;
    if (loops->sizes[0] % width != 0 || coalesced->tap_stride % width != 0)
        return false;
    if (bound->taps > 0 && loops->strides[0][CVD_Y] != 0) /* a pack shares one row of the table */
        return false;
    for (int access = 0; access < CVD_ACCESSES; access++) {
        const int64_t stride = loops->strides[0][access];
        if (access != CVD_OUT && (stride == 0 || bound->in_weights[access]))
            continue;
        if (stride != 1 || coalesced->starts[access] % width != 0)
            return false;
        for (int loop = 1; loop < loops->count; loop++)
            if (loops->strides[loop][access] % width != 0)
                return false;
    }
    return true;
}

cvd_status cvd_concat_bind(void *state, const cvd_step *step, const cvd_config *config,
                           const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    const cvd_node *node = &step->nodes[0];
    const cvd_view *output = cvd_node_output(step, node);
    cvd_bound_concat *concat = state;
    *concat = (cvd_bound_concat){.d_output = binding->d_values[node->output],
                                 .pixels = cvd_view_pixels(output),
                                 .channels = (int)output->dims[CVD_C],
                                 .pitch = (int)output->strides[CVD_W],
                                 .run = node->operation.concat.run,
                                 .activation = node->operation.activation};
    int64_t end = 0;
    for (int i = 0; i < node->input_count; i++) {
        const cvd_view *input = cvd_node_input(step, node, i);
        end += concat->run ? cvd_view_pixels(input) / (concat->pixels / concat->run)
                           : input->dims[CVD_C];
        concat->d_inputs[i] = binding->d_values[node->inputs[i]];
        concat->pitches[i] = (int)input->strides[CVD_W];
        concat->ends[i] = (int)end;
    }
    return CVD_OK;
}
