/* Makes an algorithm of each kernel in backend/cooperative. A thread takes whole lines. */
#include "backend/cooperative/kernels.h"
#include "cpu/layer.h"

enum { WORK_PER_ELEMENT = 16 }; /* ranking an element costs about as much as this many floats */

#define ALGORITHM(kernel, kernel_revision, op)                                                     \
    static void kernel##_lines(const void *args, int64_t first, int64_t end, int slot)             \
    {                                                                                              \
        (void)slot;                                                                                \
        cvd_team_memory memory;                                                                    \
        for (int64_t line = first; line < end; line++)                                             \
            cvd_##kernel##_line(args, (cvd_team){.lanes = 1, .shared = &memory}, line);            \
    }                                                                                              \
    static cvd_status run_##kernel(const void *args, cvd_stream *stream, cvd_error *err)           \
    {                                                                                              \
        (void)err;                                                                                 \
        const cvd_lines *x = &((const cvd_selection *)args)->x;                                    \
        cvd_cpu_loop(stream, x->count, (int64_t)WORK_PER_ELEMENT * x->length, kernel##_lines,      \
                     args);                                                                        \
        return CVD_OK;                                                                             \
    }                                                                                              \
    static size_t kernel##_configs(const cvd_step *step, const cvd_device *device,                 \
                                   cvd_config *out)                                                \
    {                                                                                              \
        const size_t count = cvd_cpu_layer_configs(step, device, out);                             \
        out[0].workspace_bytes = cvd_##kernel##_workspace_bytes(step);                             \
        return count;                                                                              \
    }                                                                                              \
    const cvd_algorithm cvd_cpu_##kernel = {.name = #kernel,                                       \
                                            .revision = (kernel_revision),                         \
                                            .ops = 1U << (op),                                     \
                                            .takes = CVD_TAKES_UNQUANTISED,                        \
                                            .is_baseline = true,                                   \
                                            .refusal = refusal,                                    \
                                            .configs = kernel##_configs,                           \
                                            .state_bytes = sizeof(cvd_##kernel##_args),            \
                                            .bind = cvd_##kernel##_bind,                           \
                                            .run = run_##kernel};

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const char *why = cvd_cooperative_refusal(step, device);
    return why ? why : cvd_cpu_precision_refusal(step);
}

CVD_COOPERATIVE_KERNELS(ALGORITHM)
