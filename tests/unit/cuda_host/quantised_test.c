/* Products in 8 bits, worked out from their packed weights and terms as a kernel would. */
#include "backend/cases.h"
#include "backend/element.h"
#include "backend/fused_gemm_cases.h"
#include "backend/quantised_cases.h"
#include "backend/trial_data.h"
#include "base/arith.h"
#include "conv/hopper/chain/tiling.h"
#include "runner.h"

#include <stdlib.h>

typedef struct {
    const cvd_reference *reference;
    const cvd_fused_gemm *product;
    bool from_sums;
    void *weights;
    float *terms;
} packed_product;

static void *packed_bytes(const cvd_packing packing)
{
    void *packed = calloc(packing.bytes, 1);
    packing.pack(packed, packing.source, packing.context);
    return packed;
}

/* Lane q of a quad holds columns 8j + 2q + e, which are to be its filters 2j + e of 16. */
static int64_t column_of(int64_t k)
{
    return k / 64 * 64 + k % 16 / 2 * 8 + k % 64 / 16 * 2 + k % 2;
}

/* Word j of those 16 values is bytes 16j + 4q and on of an A operand. */
static int place_of(int c)
{
    return c / 64 * 64 + c % 16 / 4 * 16 + c % 64 / 16 * 4 + c % 4;
}

static double quant_at(const cvd_reference *reference, int value, cvd_point at)
{
    return cvd_reference_at(reference, value, at) / reference->step->values[value].view.scale;
}

static double source_sum(const packed_product *p, int index, int64_t *step, cvd_point at)
{
    const cvd_source *source = &p->product->sources[index];
    const cvd_conv *conv = &source->conv;
    const int64_t row = column_of(at.c), rows = cvd_swizzled_rows(conv->k);
    double sum = 0;
    for (int tap = 0; tap < conv->r * conv->s; tap++, *step += source->blocks) {
        cvd_point x = {.n = at.n,
                       .h = at.h * conv->stride_h - conv->pad_top +
                            (int64_t)(tap / conv->s) * conv->dilation_h,
                       .w = at.w * conv->stride_w - conv->pad_left +
                            (int64_t)(tap % conv->s) * conv->dilation_w};
        for (; x.h >= 0 && x.h < conv->h && x.w >= 0 && x.w < conv->w && x.c < conv->c; x.c++) {
            const int64_t place = p->from_sums && index == 0 ? place_of((int)x.c % 128) : x.c % 128;
            const int64_t offset =
                ((*step + x.c / 128) * rows + row) * 128 + (place ^ row % 8 * 16);
            sum += quant_at(p->reference, source->value, x) *
                   cvd_element_at(p->weights, cvd_filter_type(&source->filter), offset);
        }
    }
    return sum;
}

/* In the output's elements, before their rounding. */
static float result_at(const packed_product *p, cvd_point at)
{
    const cvd_epilogue *epilogue = &p->product->epilogue;
    const cvd_requantisation *requant = &p->product->requant;
    double sum = 0;
    int64_t step = 0;
    for (int i = 0; i < p->product->source_count; i++)
        sum += source_sum(p, i, &step, at);
    const float *terms = p->terms + 2 * column_of(at.c);
    float y = fmaf((float)sum, terms[0], terms[1]);
    const cvd_fast_activation activation = cvd_epilogue_args_of(epilogue).activation;
    y = cvd_fast_value(activation.kind, &activation, y, true) * requant->after_activation;
    if (epilogue->residual != CVD_NO_VALUE)
        y = fmaf((float)quant_at(p->reference, epilogue->residual, at), requant->residual_gain, y);
    y = requant->clamps ? fminf(fmaxf(y, requant->least), requant->most) : y;
    return requant->e4m3_relu ? fmaxf(y, 0) : y;
}

/* Without an activation the trial's data leave nothing to rounding in fp32, so even ties must
 * agree. */
static void check_product(const cvd_reference *reference, const cvd_fused_gemm *product,
                          bool from_sums, const char *why)
{
    const packed_product p = {reference, product, from_sums,
                              packed_bytes(cvd_pack_fused_gemm(product, from_sums)),
                              packed_bytes(cvd_pack_fused_gemm_bias(product))};
    const int output = product->epilogue.output;
    const cvd_view *view = &reference->step->values[output].view;
    const bool exact =
        !cvd_epilogue_activates(&product->epilogue) && cvd_dtype_is_quantised(view->type);
    cvd_point at = cvd_point_at_offset(view, cvd_view_pixels(view) * 2 / 3 * view->strides[CVD_W]);
    for (; at.c < view->dims[CVD_C]; at.c += 1 + at.c / 48) {
        const double got = cvd_element_round(view->type, result_at(&p, at)) * view->scale;
        const double wanted = cvd_reference_unrounded_at(reference, output, at);
        const double nearest = cvd_view_round(view, wanted);
        if (exact ? got != nearest
                  : !(fabs(got - wanted) - fabs(nearest - wanted) < 1e-3 * (1 + fabs(wanted))))
            ck_abort_msg("%s: filter %d gives %g for %g", why, (int)at.c, got, wanted);
    }
    free(p.weights);
    free(p.terms);
}

/* Gives the number of products that it checked. */
static int check_step(cvd_step shape, int variant, const char *why)
{
    cvd_chain chain = {0};
    if (!quant_step(&shape, variant) || !cvd_node_is_quantised_conv(&shape, &shape.nodes[0]) ||
        (!cvd_step_fused_gemm(&shape, &chain.middle) && !cvd_step_chain(&shape, &chain)))
        return 0;
    cvd_trial_data problem = {0};
    cvd_error err;
    assert_ok(cvd_trial_data_init(&problem, &shape, 0, variant, &err), &err);
    cvd_reference reference = {
        .step = &problem.step,
        .memory =
            calloc((size_t)shape.value_count * CVD_REMEMBERED_PER_VALUE, sizeof(cvd_remembered))};
    for (int v = 0; v < shape.value_count; v++)
        reference.inputs[v] =
            (cvd_reference_input){problem.values[v].floats, problem.values[v].period};
    const bool chained = !cvd_step_fused_gemm(&problem.step, &chain.middle);
    if (chained) {
        cvd_step_chain(&problem.step, &chain);
        check_product(&reference, &chain.tail, true, why);
    }
    if (chain.has_head)
        check_product(&reference, &chain.head, false, why);
    check_product(&reference, &chain.middle, chain.has_head, why);
    free(reference.memory);
    cvd_trial_data_free(&problem);
    return 1 + chained + chain.has_head;
}

START_TEST(packed_products_give_the_references_quants)
{
    int checked = 0;
    for (size_t i = 0; i < step_case_count; i++)
        if (!step_cases[i].large && (int)i % VARIANT_FROM_FP16 == _i)
            checked += check_step(case_step(&step_cases[i], CVD_FP16), _i, step_cases[i].why);
    for (size_t i = 0; i < product_case_count; i++)
        checked += check_step(product_case_step(i, CVD_FP16), _i, product_case_why(i));
    ck_assert_int_gt(checked, 40);
}
END_TEST

START_TEST(a_projection_joins_the_sum_only_if_it_is_tied)
{
    cvd_step step = product_case_step(0, CVD_FP16);
    cvd_fused_gemm product;
    ck_assert(quant_step(&step, VARIANT_UNSIGNED) && cvd_step_fused_gemm(&step, &product));
    step.nodes[1].tied = false;
    ck_assert(!cvd_step_fused_gemm(&step, &product));
}
END_TEST

START_TEST(a_result_that_is_rounded_ends_the_product)
{
    const step_case row = {.in = {1, 32, 3, 3}, .k = 32, .add.other = RESIDUAL_OWN};
    cvd_step step = case_step(&row, CVD_FP16);
    cvd_fused_gemm product;
    ck_assert(quant_step(&step, VARIANT_SIGNED) && cvd_step_fused_gemm(&step, &product));
    step.values[step.nodes[0].output].view.type = CVD_I8;
    ck_assert(!cvd_step_fused_gemm(&step, &product));
}
END_TEST

START_TEST(a_conversion_ends_a_product_in_fp16)
{
    cvd_step step = product_case_step(0, CVD_FP16);
    const float bias[256] = {[17] = 3};
    ck_assert(quant_step(&step, VARIANT_FROM_FP16));
    step.nodes[0].bias = step.nodes[1].bias = bias;
    step.values[step.nodes[2].output].view.scale = 0.25F;
    cvd_fused_gemm product;
    ck_assert(cvd_step_fused_gemm(&step, &product));
    ck_assert(product.source_count == 2 && product.requant.output == CVD_U8 &&
              !product.requant.clamps);
    float *terms = packed_bytes(cvd_pack_fused_gemm_bias(&product));
    ck_assert(terms[2 * column_of(17)] == 4 && terms[2 * column_of(17) + 1] == 24);
    free(terms);

    step.values[step.nodes[0].inputs[0]].view.type = CVD_U8; /* the projection alone is quantised */
    ck_assert(!cvd_step_fused_gemm(&step, &product));
}
END_TEST

/* Whether a clip is needless depends on the scale, which the cache's key leaves out. */
START_TEST(a_clip_is_never_a_plain_epilogue)
{
    step_case row = {.in = {1, 32, 3, 3}, .k = 32, .relu = !_i};
    if (_i)
        row.then = (cvd_function){CVD_FN_CLIP, 0, 1e6F};
    cvd_step step = case_step(&row, CVD_FP16);
    cvd_fused_gemm product;
    ck_assert(quant_step(&step, VARIANT_UNSIGNED) && cvd_step_fused_gemm(&step, &product));
    ck_assert(!product.requant.clamps && product.requant.relu_only == !_i);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("quantised");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, packed_products_give_the_references_quants, 0, VARIANT_FROM_FP16);
    tcase_add_test(cases, a_projection_joins_the_sum_only_if_it_is_tied);
    tcase_add_test(cases, a_result_that_is_rounded_ends_the_product);
    tcase_add_test(cases, a_conversion_ends_a_product_in_fp16);
    tcase_add_loop_test(cases, a_clip_is_never_a_plain_epilogue, 0, 2);
    Suite *suite = suite_create("quantised");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
