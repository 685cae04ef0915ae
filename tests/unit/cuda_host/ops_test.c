/* The plans of the steps that are not convolutions. */
#include "base/arith.h"
#include "base/random.h"
#include "conv/hopper/squeeze_excite/tiling.h"
#include "graph/build/builder.h"
#include "ops/layer_norm_tiling.h"
#include "ops/loops32.h"
#include "runner.h"

#include <stdlib.h>

static const cvd_gpu hopper = {9, 0, 132}, small_hopper = {9, 0, 16}, ampere = {8, 0, 108};

static cvd_array *start(cvd_builder *b, int64_t channels, int64_t side)
{
    *b = (cvd_builder){.name = "layer", .constant_budget = 1 << 24};
    ck_assert_int_eq(cvd_graph_create(&b->graph, true, &b->error), CVD_OK);
    return cvd_build_input(b, "x", &(cvd_shape){4, {CVD_BATCH, channels, side, side}}, false);
}

/* All of the layers as one step, whose weights must not be read. */
static cvd_step finish(cvd_builder *b, int batch, cvd_precision precision)
{
    ck_assert_msg(!b->failed, "%s", b->error.text);
    const int layers[CVD_MAX_NODES] = {0, 1, 2, 3, 4, 5};
    int tensors[CVD_MAX_VALUES];
    const cvd_step step =
        cvd_step_from_layers(b->graph, layers, b->graph->layer_count, batch, precision, tensors);
    cvd_builder_free(b);
    cvd_graph_destroy(b->graph);
    return step;
}

static cvd_array *pointwise(cvd_builder *b, cvd_array *x, int64_t filters, cvd_function_kind then)
{
    const cvd_sliding_window slides[] = {{1, 1, 1, 0, 0}, {1, 1, 1, 0, 0}};
    const cvd_shape shape = {4, {filters, x->shape.dims[1], 1, 1}};
    cvd_array *weights = cvd_build_expand(b, cvd_build_scalar(b, 2), &shape, CVD_NO_BATCH);
    cvd_array *bias = cvd_build_range(b, 1, 1, filters, false);
    return cvd_build_unary(b, (cvd_function){then, 1, 0},
                           cvd_build_conv(b, x, weights, bias, 1, slides));
}

static cvd_step excite_step(const int shape[4], cvd_function_kind gate, cvd_precision precision)
{
    cvd_builder b;
    cvd_array *x = start(&b, shape[1], shape[2]);
    cvd_array *mean = cvd_build_reduce(&b, CVD_FOLD_MEAN, x, 1U << 2 | 1U << 3);
    cvd_array *gates = pointwise(&b, pointwise(&b, mean, shape[3], CVD_FN_SILU), shape[1], gate);
    cvd_build_binary(&b, CVD_FN_MUL, gates, x);
    return finish(&b, shape[0], precision);
}

/* Batch, channels, side and hidden values. */
static const int excite_shapes[][4] = {{1, 32, 112, 8},  {64, 144, 56, 6}, {8, 672, 7, 28},
                                       {1, 1152, 7, 48}, {3, 8, 3, 1},     {2, 40, 19, 300}};

static bool takes_each_pack_once(const cvd_excite_tiling *tiling)
{
    const int total = tiling->pixels * tiling->packs;
    unsigned char *takers = calloc((size_t)total, 1);
    bool sound = true;
    for (int rank = 0; rank < tiling->blocks; rank++) {
        const cvd_excite_share share = cvd_excite_share_of(tiling, rank);
        for (int thread = 0; thread < tiling->threads; thread++) {
            const int row = thread / tiling->block_packs, pack = thread % tiling->block_packs;
            for (int round = cvd_excite_rounds(tiling, &share, row, pack) - 1; round >= 0;
                 round--) {
                const int pixel = share.first_pixel + round * tiling->rows + row;
                sound = sound && pixel < tiling->pixels &&
                        share.first_pack + pack < tiling->packs &&
                        takers[pixel * tiling->packs + share.first_pack + pack]++ == 0;
            }
        }
    }
    for (int i = 0; i < total; i++)
        sound &= takers[i] == 1;
    free(takers);
    return sound;
}

START_TEST(excite_tilings_cover_the_image_and_fit)
{
    const cvd_step step =
        excite_step(excite_shapes[_i / 2], CVD_FN_SIGMOID, _i % 2 ? CVD_FP16 : CVD_FP32);
    ck_assert_pstr_eq(cvd_excite_refusal(&step, &hopper), NULL);
    cvd_config configs[CVD_MAX_CONFIGS];
    for (size_t i = cvd_excite_configs(&step, &hopper, configs); i-- > 0;) {
        const cvd_excite_tiling tiling = cvd_excite_make_tiling(&step, &configs[i]);
        const cvd_excite_memory *at = &tiling.memory;
        ck_assert_msg(takes_each_pack_once(&tiling), "%s", configs[i].text);
        ck_assert_int_le(at->end, CVD_HOPPER_SHARED_BYTES - CVD_HOPPER_BLOCK_RESERVE_BYTES);
        const int offsets = at->reduce | at->expand | at->reduce_bias | at->expand_bias |
                            at->row_sums | at->channels | at->hidden | at->parts | at->kept;
        ck_assert_int_eq(offsets & 15, 0);
    }
    for (size_t i = cvd_excite_configs(&step, &small_hopper, configs); i-- > 0;)
        ck_assert_int_le(cvd_excite_make_tiling(&step, &configs[i]).blocks, CVD_PORTABLE_CLUSTER);
}
END_TEST

START_TEST(excite_refuses_what_it_cannot_run)
{
    const cvd_step usual = excite_step(excite_shapes[0], CVD_FN_SIGMOID, CVD_FP16);
    ck_assert_ptr_nonnull(cvd_excite_refusal(&usual, &ampere));
    const cvd_step steps[] = {excite_step(excite_shapes[0], CVD_FN_SIN, CVD_FP16),
                              excite_step((int[]){1, 12, 5, 4}, CVD_FN_SIGMOID, CVD_FP16),
                              excite_step((int[]){1, 2048, 5, 512}, CVD_FN_SIGMOID, CVD_FP16)};
    for (size_t i = 0; i < CVD_COUNT(steps); i++)
        ck_assert_ptr_nonnull(cvd_excite_refusal(&steps[i], &hopper));
}
END_TEST

static cvd_step norm_step(int channels, unsigned axes, cvd_precision precision)
{
    cvd_builder b;
    cvd_array *x = start(&b, channels, 14);
    cvd_build_normalise(&b, x, axes, 1e-6F);
    return finish(&b, 64, precision);
}

START_TEST(norm_tilings_hold_every_pixel)
{
    for (int channels = 8; channels <= 1536; channels += 8) {
        const cvd_step step = norm_step(channels, 1U << 1, _i ? CVD_FP16 : CVD_FP32);
        ck_assert_pstr_eq(cvd_norm_refusal(&step), NULL);
        cvd_config configs[CVD_MAX_CONFIGS];
        const size_t count = cvd_norm_configs(&step, &hopper, configs);
        ck_assert_uint_gt(count, 0);
        for (size_t i = 0; i < count; i++) {
            const cvd_norm_tiling tiling = cvd_norm_make_tiling(&step, &configs[i]);
            const int teams = tiling.blocks * (CVD_NORM_THREADS >> tiling.team_shift);
            ck_assert(tiling.lane_packs << tiling.team_shift >= tiling.packs &&
                      teams * tiling.turns >= tiling.pixels);
        }
    }
}
END_TEST

START_TEST(norm_refuses_other_axes_and_widths)
{
    const cvd_step steps[] = {norm_step(16, 1U << 2, CVD_FP16), norm_step(16, 14, CVD_FP16),
                              norm_step(12, 1U << 1, CVD_FP16), norm_step(1544, 1U << 1, CVD_FP16)};
    for (size_t i = 0; i < CVD_COUNT(steps); i++)
        ck_assert_ptr_nonnull(cvd_norm_refusal(&steps[i]));
}
END_TEST

START_TEST(divisors_divide_exactly)
{
    uint64_t random = 1;
    for (int i = 0; i < 100000; i++) {
        const int value = 1 + (int)cvd_random_below(&random, INT32_MAX >> i % 31);
        const cvd_divisor divisor = cvd_divisor_make(value);
        const int indices[] = {0, value - 1, value, INT32_MAX, INT32_MAX / value * value - 1};
        for (size_t j = 0; j < CVD_COUNT(indices); j++) {
            int index = indices[j];
            if (cvd_divide_off(&index, divisor) != indices[j] % value ||
                index != indices[j] / value)
                ck_abort_msg("%d / %d", indices[j], value);
        }
    }
}
END_TEST

START_TEST(short_sweeps_agree_or_decline)
{
    cvd_coalesced coalesced = {.outer = {30, 3, {5, 2, 3}, {{1, 0, 1}, {0, 7, 8}, {-40, 14, 16}}},
                               .starts = {83, 2}};
    const cvd_loops32 brief = cvd_loops32_make(&coalesced);
    for (int item = 0; item < coalesced.outer.items; item++)
        for (int walk = 0; walk < CVD_ACCESSES; walk++)
            ck_assert_int_eq(cvd_loops32_seek(&brief, item).of[walk],
                             cvd_coalesced_seek(&coalesced, item).of[walk]);
    coalesced.outer.strides[2][CVD_OUT] = 1 << 30;
    ck_assert_int_eq(cvd_loops32_make(&coalesced).count, 0);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("ops");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, excite_tilings_cover_the_image_and_fit, 0,
                        2 * CVD_COUNT(excite_shapes));
    tcase_add_test(cases, excite_refuses_what_it_cannot_run);
    tcase_add_loop_test(cases, norm_tilings_hold_every_pixel, 0, 2);
    tcase_add_test(cases, norm_refuses_other_axes_and_widths);
    tcase_add_test(cases, divisors_divide_exactly);
    tcase_add_test(cases, short_sweeps_agree_or_decline);
    Suite *suite = suite_create("ops");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
