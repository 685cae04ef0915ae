/* The plans of mma_matmul and mma_attention, whose kernels trust them to be aligned and to fit. */
#include "attention/tiling.h"
#include "backend/operators/attention_cases.h"
#include "base/arith.h"
#include "runner.h"

static const cvd_gpu turing = {7, 5, 40}, hopper = {9, 0, 132};

static void check_vectors(const cvd_tiled_matrices *x, const cvd_stack *stack)
{
    const int64_t bytes = (int64_t)cvd_dtype_bytes(x->m.type);
    ck_assert(!x->vector_bytes || x->m.column_stride == 1);
    for (int64_t item = 0; x->vector_bytes && item < stack->count; item++)
        for (int row = 0; row < cvd_min(x->m.rows, 2); row++)
            ck_assert_int_eq((cvd_matrix_start(&x->m, stack, item) + row * x->m.row_stride) *
                                 bytes % x->vector_bytes,
                             0);
}

static void check_grid(const cvd_matrix_grid *grid, const cvd_stack *stack,
                       const cvd_config *config)
{
    ck_assert_int_eq(grid->blocks, stack->count * grid->across.value * grid->down.value);
    ck_assert_int_le(grid->shared_bytes, CVD_MATRIX_SHARED_BYTES);
    ck_assert(config->estimate_s > CVD_GPU_LAUNCH_S);
}

static void check_matmul(const cvd_step *step)
{
    ck_assert_ptr_null(cvd_matmul_refusal(step, &hopper));
    ck_assert_ptr_nonnull(cvd_matmul_refusal(step, &turing));
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_matmul_configs(step, &hopper, configs);
    const cvd_matmul p = cvd_matmul_describe(step);
    ck_assert_uint_gt(count, 0);
    for (size_t i = 0; i < count; i++) {
        const cvd_matmul_tiling t = cvd_matmul_make_tiling(&p, &configs[i]);
        check_grid(&t.grid, &p.stack, &configs[i]);
        check_vectors(&t.x, &p.stack);
        check_vectors(&t.y, &p.stack);
        check_vectors(&t.out, &p.stack);
        ck_assert_int_eq(t.x_transposed ? t.x.m.columns : t.x.m.rows, t.out.m.rows);
        ck_assert_int_eq(t.y_transposed ? t.y.m.columns : t.y.m.rows, t.out.m.columns);
    }
}

static void check_attention(const cvd_step *step)
{
    const cvd_attention a = cvd_attention_describe(step);
    const bool fits = a.q.columns <= 128 && a.v.columns <= 128;
    ck_assert_int_eq(cvd_attention_refusal(step, &hopper) == NULL, fits);
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = fits ? cvd_attention_configs(step, &hopper, configs) : 0;
    ck_assert_int_eq(count > 0, fits);
    for (size_t i = 0; i < count; i++) {
        const cvd_attention_tiling t = cvd_attention_make_tiling(&a, &configs[i]);
        const cvd_tiled_matrices *all[] = {&t.q, &t.k, &t.v, &t.out, &t.addends[0], &t.addends[1]};
        check_grid(&t.grid, &a.stack, &configs[i]);
        for (int j = 0; j < 4 + a.addend_count; j++)
            check_vectors(all[j], &a.stack);
    }
}

START_TEST(tilings_are_sound)
{
    void (*const builders[])(cvd_builder *) = {awkward_matmuls, attention_of_each_size,
                                               attention_with_addends};
    cvd_builder b = {.name = "layer", .constant_budget = 1 << 20};
    ck_assert_int_eq(cvd_graph_create(&b.graph, true, &b.error), CVD_OK);
    builders[_i](&b);
    ck_assert(!b.failed && b.graph->layer_count > 0);
    for (int layer = 0; layer < b.graph->layer_count; layer++) {
        for (cvd_precision precision = CVD_TF32; precision <= CVD_BFLOAT16; precision++) {
            int tensors[CVD_MAX_VALUES];
            const cvd_step step = cvd_step_from_layers(b.graph, &layer, 1, 3, precision, tensors);
            (_i == 0 ? check_matmul : check_attention)(&step);
        }
    }
    cvd_builder_free(&b);
    cvd_graph_destroy(b.graph);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("attention");
    tcase_add_loop_test(cases, tilings_are_sound, 0, 3);
    Suite *suite = suite_create("attention");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
