/* Makes an algorithm of each kernel in backend/portable. */
#include "backend/portable/kernels.h"
#include "cpu/layer.h"

enum { ITEM_OVERHEAD = 16 }; /* finding an item's place costs about as much as this many floats */

/* A specialised kernel should be preferred even where nothing is timed. */
static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const double flops_per_s = 0.5e9, item_s = 10e-9;
    const size_t count = cvd_cpu_layer_configs(step, device, out);
    const double items = (double)cvd_view_elements(cvd_node_output(step, &step->nodes[0]));
    out[0].estimate_s += (cvd_step_flops(step) / flops_per_s + items * item_s) / device->threads;
    return count;
}

#define ALGORITHM(kernel, kernel_revision, op, operand_types)                                      \
    static void kernel##_items(const void *args, int64_t first, int64_t end, int slot)             \
    {                                                                                              \
        (void)slot;                                                                                \
        for (int64_t item = first; item < end; item++)                                             \
            cvd_##kernel##_item(args, item);                                                       \
    }                                                                                              \
    static cvd_status run_##kernel(const void *args, cvd_stream *stream, cvd_error *err)           \
    {                                                                                              \
        (void)err;                                                                                 \
        const cvd_items *items = args;                                                             \
        cvd_cpu_loop(stream, items->count, ITEM_OVERHEAD * items->work, kernel##_items, args);     \
        return CVD_OK;                                                                             \
    }                                                                                              \
    const cvd_algorithm cvd_cpu_##kernel = {.name = #kernel,                                       \
                                            .revision = (kernel_revision),                         \
                                            .ops = 1U << (op),                                     \
                                            .takes = (operand_types),                              \
                                            .is_baseline = true,                                   \
                                            .refusal = cvd_cpu_layer_refusal,                      \
                                            .configs = configs,                                    \
                                            .state_bytes = sizeof(cvd_##kernel##_args),            \
                                            .bind = cvd_##kernel##_bind,                           \
                                            .run = run_##kernel};

CVD_PORTABLE_KERNELS(ALGORITHM)
