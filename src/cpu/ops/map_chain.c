/* Several elementwise layers in one pass, a block at a time, so that inner results stay in L1. */
#include "backend/map_chain.h"

#include "cpu/ops/lines.h"

#include <assert.h>
#include <string.h>

enum { BLOCK = 1024 };

typedef struct {
    cvd_map_chain chain;
    cvd_coalesced loops[CVD_MAX_NODES];
    const cvd_kernels *kernels;
} bound_chain;

/* `count` elements of an operand side by side: where they lie, or else gathered into `spare`. */
static const float *gathered(const cvd_coalesced *loops, int access, const float *data,
                             int64_t first, int64_t count, float *spare)
{
    const int64_t stride = loops->outer.strides[0][access];
    for (int64_t done = 0, length = 0; done < count; done += length) {
        const float *line = data + cvd_coalesced_seek(loops, first + done).of[access];
        length = cvd_line_length(&loops->outer, first + done, first + count);
        if (stride == 1 && length == count)
            return line;
        if (stride == 1)
            memcpy(spare + done, line, (size_t)length * sizeof *line);
        for (int64_t i = 0; stride != 1 && i < length; i++)
            spare[done + i] = line[i * stride];
    }
    return spare;
}

static void apply(const cvd_kernels *kernels, cvd_function function, cvd_activation activation,
                  int64_t count, const float *x, const float *y, float *out)
{
    if (cvd_function_has_kernel(function.kind)) {
        kernels->map(&(cvd_map_rows){.function = function,
                                     .least = cvd_cpu_least(activation),
                                     .rows = 1,
                                     .columns = count,
                                     .x = x,
                                     .y = y,
                                     .out = out});
        return;
    }
    cvd_apply(function, (int)count, x, y ? y : x, out);
    cvd_line_activate(out, count, 1, activation);
}

static void run_block(const bound_chain *bound, int64_t first, int64_t count)
{
    float last[BLOCK], saved[BLOCK], spares[CVD_MAX_OPERANDS][BLOCK];
    const cvd_coalesced *loops = bound->loops;
    assert(bound->chain.count > 0);
    for (int l = 0; l < bound->chain.count; l++) {
        const cvd_link *link = &bound->chain.links[l];
        const float *operands[CVD_MAX_OPERANDS];
        loops = &bound->loops[l];
        for (int o = 0; o < CVD_MAX_OPERANDS; o++) {
            const float *const held[] = {[CVD_FROM_LAST] = last, [CVD_FROM_SAVED] = saved};
            operands[o] = link->sources[o] == CVD_FROM_MEMORY
                              ? gathered(loops, o, link->d_operands[o], first, count, spares[o])
                              : held[link->sources[o]];
        }
        apply(bound->kernels, link->function, link->d_bias ? CVD_ACTIVATION_NONE : link->activation,
              count, operands[CVD_X], operands[CVD_Y], last);
        if (link->d_bias)
            apply(bound->kernels, (cvd_function){.kind = CVD_FN_ADD}, link->activation, count, last,
                  gathered(loops, CVD_Y, link->d_bias, first, count, spares[CVD_Y]), last);
        if (link->saves)
            memcpy(saved, last, (size_t)count * sizeof *last);
    }
    const int64_t stride = loops->outer.strides[0][CVD_OUT];
    for (int64_t done = 0, length = 0; done < count; done += length) {
        float *line = bound->chain.d_output;
        line += cvd_coalesced_seek(loops, first + done).of[CVD_OUT];
        length = cvd_line_length(&loops->outer, first + done, first + count);
        if (stride == 1)
            memcpy(line, last + done, (size_t)length * sizeof *line);
        for (int64_t i = 0; stride != 1 && i < length; i++)
            line[i * stride] = last[done + i];
    }
}

static void run_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    for (; first < end; first += BLOCK)
        run_block(context, first, cvd_min(BLOCK, end - first));
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const bound_chain *bound = state;
    cvd_cpu_loop(stream, bound->loops->outer.items, 2L * bound->chain.count, run_items, bound);
    return CVD_OK;
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const char *why = cvd_cpu_precision_refusal(step);
    return why                     ? why
           : step->node_count == 1 ? "takes two layers or more"
                                   : cvd_map_chain_refusal(step);
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    bound_chain *bound = state;
    bound->kernels = cvd_cpu_kernels(binding->stream->device);
    for (int link = 0; link < step->node_count; link++)
        bound->loops[link] = cvd_link_loops(step, link);
    return cvd_map_chain_bind(&bound->chain, step, binding, err);
}

const cvd_algorithm cvd_cpu_map_chain = {
    .name = "map_chain",
    .revision = 1,
    .ops = CVD_MAP_CHAIN_OPS,
    .refusal = refusal,
    .configs = cvd_cpu_layer_configs,
    .state_bytes = sizeof(bound_chain),
    .bind = bind,
    .run = run,
    .offer = cvd_offer_map_chain,
};
