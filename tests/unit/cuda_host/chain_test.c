/* Products of several sources and chains of them: how steps are read, packed and planned. */
#include "backend/element.h"
#include "backend/fused_gemm_cases.h"
#include "backend/quantised_cases.h"
#include "backend/trial_data.h"
#include "base/arith.h"
#include "conv/hopper/chain/tiling.h"
#include "runner.h"

#include <stdlib.h>
#include <string.h>

static const cvd_gpu gpus[] = {{9, 0, 132}, {9, 0, 16}};

/* The filter or channel at a place among 64: place 8j + 2q + e is lane q's number 2j + e. */
static int permuted(int place)
{
    return place % 8 / 2 * 16 + place / 8 * 2 + place % 2;
}

static float expected_weight(const cvd_fused_gemm *product, int step, int k, int place,
                             bool from_sums)
{
    for (int i = 0; i < product->source_count; i++) {
        const cvd_source *source = &product->sources[i];
        const int taps = source->conv.r * source->conv.s;
        if (step >= taps * source->blocks) {
            step -= taps * source->blocks;
            continue;
        }
        const int c = step % source->blocks * 64 + (from_sums && i == 0 ? permuted(place) : place);
        if (k >= source->conv.k || c >= source->conv.c)
            return 0;
        return source->filter.weights[(k * source->filter.c + source->first_channel + c) * taps +
                                      step / source->blocks];
    }
    return 0;
}

static void *packed_bytes(const cvd_packing *packing)
{
    void *packed = calloc(packing->bytes, 1);
    packing->pack(packed, packing->source, packing->context);
    return packed;
}

/* Gives the number of weights that are not 0. */
static size_t check_packing(const cvd_fused_gemm *product, bool from_sums)
{
    const cvd_packing packing = cvd_pack_fused_gemm(product, from_sums);
    void *packed = packed_bytes(&packing);
    const int rows = cvd_swizzled_rows(product->sources[0].conv.k);
    size_t misplaced = 0, found = 0;
    for (int i = 0; i < (int)packing.bytes / 2; i++) {
        const int row = i / 64 % rows, place = i % 64 ^ row % 8 * 8;
        const float weight = cvd_element_at(packed, CVD_F16, i);
        misplaced +=
            weight != expected_weight(product, i / 64 / rows, row / 64 * 64 + permuted(row % 64),
                                      place, from_sums);
        found += weight != 0;
    }
    free(packed);
    ck_assert_uint_eq(misplaced, 0);
    return found;
}

START_TEST(every_weight_is_packed_once_in_its_place)
{
    const cvd_step shape = product_case_step(_i, CVD_FP16);
    cvd_trial_data problem = {0};
    cvd_error err;
    assert_ok(cvd_trial_data_init(&problem, &shape, 0, 1, &err), &err);
    const cvd_step *step = &problem.step;
    cvd_chain chain = {0};
    ck_assert(cvd_step_fused_gemm(step, &chain.middle) != product_case_is_chain(_i));
    size_t found = 0, weights = 0;
    if (product_case_is_chain(_i)) {
        ck_assert(cvd_step_chain(step, &chain));
        found += check_packing(&chain.tail, true);
        found += chain.has_head ? check_packing(&chain.head, false) : 0;
    }
    found += check_packing(&chain.middle, chain.has_head);
    for (int i = 0; i < step->node_count; i++)
        weights += cvd_node_weight_count(step, &step->nodes[i]);
    ck_assert_uint_eq(found, weights);
    cvd_trial_data_free(&problem);
}
END_TEST

START_TEST(a_projections_bias_joins_the_other)
{
    cvd_step step = product_case_step(0, CVD_FP16);
    const float biases[2][256] = {{1, 2, [255] = 3}, {10, 20, [255] = 30}};
    step.nodes[0].bias = biases[0];
    step.nodes[1].bias = biases[1];
    cvd_fused_gemm product;
    ck_assert(cvd_step_fused_gemm(&step, &product));
    ck_assert_int_eq(product.epilogue.residual, CVD_NO_VALUE);
    const cvd_packing packing = cvd_pack_fused_gemm_bias(&product);
    float *sums = packed_bytes(&packing);
    ck_assert(sums[0] == 11 && sums[1] == 22 && sums[2] == 0 && sums[255] == 33);
    free(sums);

    step.nodes[0].operation.activation = CVD_ACTIVATION_RELU;
    ck_assert(!cvd_step_fused_gemm(&step, &product));
}
END_TEST

static void check_chain(const cvd_chain_tiling *tiling)
{
    const cvd_igemm_tiling *front = &tiling->front;
    const cvd_igemm_choice *choice = &front->choice;
    const cvd_chain_layout *layout = &tiling->layout;
    ck_assert_int_le(front->shared_bytes + CVD_HOPPER_BLOCK_RESERVE_BYTES, CVD_HOPPER_SHARED_BYTES);
    ck_assert_int_eq((front->weights_offset | layout->inputs_offset | front->output_offset) % 1024,
                     0);
    ck_assert(front->grid >= 1 && front->grid <= front->row_tiles && front->column_tiles == 1);
    ck_assert_int_ge((int64_t)front->row_tiles * front->tile_rows, tiling->tail.pixels);
    /* A slot is given back only once the next one is in use. */
    ck_assert(choice->resident ? choice->stages == 0
                               : choice->stages >= 2 && choice->stages <= CVD_IGEMM_MAX_STAGES);
    ck_assert(choice->buffers >= 1 && choice->buffers <= CVD_IGEMM_MAX_BUFFERS);
    ck_assert(layout->inputs >= 1 && layout->inputs <= CVD_CHAIN_MAX_INPUTS);
    ck_assert((choice->patches > 0) == (front->slices > 0));
    ck_assert_int_ge(layout->input_steps, front->slices ? 0 : 1);
}

START_TEST(every_row_has_sound_tilings)
{
    const cvd_step step = product_case_step(_i, CVD_FP16);
    cvd_config configs[CVD_MAX_CONFIGS];
    for (size_t g = 0; g < CVD_COUNT(gpus); g++) {
        const bool chain = product_case_is_chain(_i);
        ck_assert((cvd_chain_refusal(&step, &gpus[g]) == NULL) == chain);
        ck_assert((cvd_igemm_refusal(&step, &gpus[g], CVD_IGEMM_IM2COL) == NULL) != chain);
        ck_assert(cvd_igemm_refusal(&step, &gpus[g], CVD_IGEMM_HALO));
        for (size_t i = chain ? cvd_chain_configs(&step, &gpus[g], configs) : 0; i > 0; i--) {
            const cvd_chain_tiling tiling = cvd_chain_make_tiling(&step, &gpus[g], &configs[i - 1]);
            check_chain(&tiling);
        }
    }
}
END_TEST

/* Gives a bit for each kernel that the step has a plan for. */
static uint64_t kernels_of(const cvd_step *step)
{
    uint64_t kernels = 0;
    cvd_config configs[CVD_MAX_CONFIGS];
    for (size_t i = cvd_chain_refusal(step, gpus) ? 0 : cvd_chain_configs(step, gpus, configs);
         i > 0; i--) {
        const cvd_chain_tiling tiling = cvd_chain_make_tiling(step, gpus, &configs[i - 1]);
        check_chain(&tiling);
        kernels |= 1ULL << tiling.front.choice.kernel;
    }
    return kernels;
}

START_TEST(every_compiled_chain_is_tried_on_some_row)
{
    uint64_t tried = 0;
    for (size_t row = 0; row < product_case_count; row++) {
        cvd_step step = product_case_step(row, CVD_FP16);
        tried |= kernels_of(&step);
        if (quant_step(&step, _i ? VARIANT_E4M3 : VARIANT_UNSIGNED))
            tried |= kernels_of(&step);
    }
    const int count = CVD_CHAIN_FIRST_QUANT_KERNEL + (CVD_CHAIN_QUANT_TILES(CVD_IGEMM_ONE));
    ck_assert_uint_eq(tried, (1ULL << count) - 1);
}
END_TEST

static cvd_step quantised_bottleneck(int variant)
{
    size_t row = 0;
    while (strcmp(product_case_why(row), "bottleneck") != 0)
        row++;
    cvd_step step = product_case_step(row, CVD_FP16);
    ck_assert(quant_step(&step, variant) && !cvd_chain_refusal(&step, gpus));
    return step;
}

/* ONNX Runtime's quantiser removes each ReLU that unsigned values make needless. */
START_TEST(only_unsigned_quants_stand_in_for_a_relu)
{
    cvd_step step = quantised_bottleneck(_i ? VARIANT_E4M3 : VARIANT_UNSIGNED);
    step.nodes[1].operation.activation = CVD_ACTIVATION_NONE;
    ck_assert_int_eq(cvd_chain_refusal(&step, gpus) != NULL, _i);
}
END_TEST

START_TEST(a_narrow_head_in_8_bits_must_be_a_3x3)
{
    cvd_step step = quantised_bottleneck(VARIANT_UNSIGNED);
    cvd_window *window = &step.nodes[0].operation.conv.window;
    window->size[_i] = 5;
    window->pad_before[_i] = window->pad_after[_i] = 2;
    ck_assert_ptr_nonnull(strstr(cvd_chain_refusal(&step, gpus), "must be a 3x3"));
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("chain");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, every_weight_is_packed_once_in_its_place, 0,
                        (int)product_case_count);
    tcase_add_test(cases, a_projections_bias_joins_the_other);
    tcase_add_loop_test(cases, every_row_has_sound_tilings, 0, (int)product_case_count);
    tcase_add_loop_test(cases, every_compiled_chain_is_tried_on_some_row, 0, 2);
    tcase_add_loop_test(cases, only_unsigned_quants_stand_in_for_a_relu, 0, 2);
    tcase_add_loop_test(cases, a_narrow_head_in_8_bits_must_be_a_3x3, 0, 2);
    Suite *suite = suite_create("chain");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
