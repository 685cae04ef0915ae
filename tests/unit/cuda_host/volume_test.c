/* The index arithmetic and packed weights of the GPU's 3-D and transposed convolutions, followed on
 * the host as the kernels follow them. The data are small integers, so every sum is exact. */
#include "backend/operators/volume_cases.h"
#include "backend/reference.h"
#include "base/arith.h"
#include "base/random.h"
#include "conv/gemm/tiling.h"
#include "conv/hopper/igemm/depth.h"
#include "conv/hopper/transposed/tiling.h"
#include "conv/hopper/unfolded/tiling.h"
#include "runner.h"

#include <stdlib.h>

enum { BATCH = 3, SAMPLES = 200, BLOCK = 32 /* floats in a step */, TILE_ROWS = 64 };

static const cvd_gpu hopper = {9, 0, 132};

typedef struct {
    cvd_step step;
    cvd_conv conv;
    cvd_reference reference;
    float *x;
    uint64_t random;
} subject;

static void fill(float *values, size_t count, uint64_t *random)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)cvd_random_below(random, 15) - 7;
}

/* Checks each step of the rows that `check` takes, and gives their number. A filter's bias is its
 * index. */
static int check_rows(void (*rows)(cvd_builder *), int length, bool batched,
                      bool (*check)(subject *))
{
    cvd_builder b = {.name = "layer", .constant_budget = 1 << 20};
    assert_ok(cvd_graph_create(&b.graph, batched, &b.error), &b.error);
    rows(&b);
    ck_assert_msg(!b.failed, "%s", b.error.text);
    int taken = 0;
    for (int first = 0; first < b.graph->layer_count; first++) {
        cvd_layer *layer = &b.graph->layers[first];
        if (!cvd_op_convolves(layer->operation.op))
            continue;
        int tensors[CVD_MAX_VALUES];
        layer->input_count = 1;
        subject s = {.step = cvd_step_from_layers(b.graph, (int[]){first, first + 1}, length, BATCH,
                                                  CVD_TF32, tensors),
                     .random = first};
        s.conv = cvd_node_conv(&s.step, s.step.nodes);
        const size_t bytes = cvd_view_bytes(&s.step.values[0].view);
        s.x = malloc(bytes);
        ck_assert_ptr_nonnull(s.x);
        fill(s.x, bytes / sizeof(float), &s.random);
        fill(layer->weights, cvd_layer_weight_count(b.graph, layer), &s.random);
        for (int k = 0; k < s.conv.k; k++)
            layer->bias[k] = (float)k;
        s.reference = (cvd_reference){.step = &s.step, .inputs = {{s.x, 0}}};
        taken += check(&s);
        free(s.x);
    }
    cvd_builder_free(&b);
    cvd_graph_destroy(b.graph);
    return taken;
}

static double value_at(const subject *s, int value, int64_t offset)
{
    const cvd_view *view = &s->step.values[value].view;
    return cvd_reference_at(&s->reference, value, cvd_point_at_offset(view, offset));
}

static double expected_sum(const subject *s, int pixel, int k)
{
    return value_at(s, s->step.nodes[0].output, (int64_t)pixel * s->conv.y_pitch + k) - k;
}

static float *pack(cvd_packing packing)
{
    float *packed = calloc(1, packing.bytes);
    ck_assert_ptr_nonnull(packed);
    packing.pack(packed, packing.source, packing.context);
    return packed;
}

/* A weight as wgmma reads it. See cvd_pack_fused_gemm. */
static float weight_at(const subject *s, const float *packed, int place, int k, int c)
{
    const int row = k / BLOCK * BLOCK + k % 8 / 2 * 8 + k % BLOCK / 8 * 2 + k % 2;
    return packed[((int64_t)place * cvd_swizzled_rows(s->conv.k) + row) * BLOCK +
                  (c ^ row % 8 * 4)];
}

static double step_sum(const subject *s, const float *packed, int place, int k, int64_t pixel,
                       int block)
{
    double sum = 0;
    for (int c = 0; c < BLOCK && block * BLOCK + c < s->conv.c; c++)
        sum +=
            s->x[pixel * s->conv.x_pitch + (block * BLOCK + c)] * weight_at(s, packed, place, k, c);
    return sum;
}

static bool within(int index, int extent)
{
    return index >= 0 && index < extent;
}

typedef double simulation(subject *s, const cvd_igemm_tiling *tiling, const float *packed,
                          int pixel, int k);

static void compare(subject *s, const cvd_fused_gemm *gemm, simulation *simulate)
{
    cvd_igemm_tiling tiling = {.tile_rows = TILE_ROWS, .tile_columns = 64};
    cvd_igemm_count(&tiling, gemm);
    float *packed = pack(cvd_pack_fused_gemm(gemm, false));
    for (int i = 0; i < SAMPLES; i++) {
        const int pixel = (int)cvd_random_below(&s->random, tiling.pixels), k = i % s->conv.k;
        if (simulate(s, &tiling, packed, pixel, k) != expected_sum(s, pixel, k))
            ck_abort_msg("pixel %d, filter %d of %d from %d", pixel, k, s->conv.k, s->conv.c);
    }
    free(packed);
}

/* It starts afresh at some step, as a block of split-K does. */
static double im2col_sum(subject *s, const cvd_igemm_tiling *tiling, const float *packed, int pixel,
                         int k)
{
    const cvd_conv *conv = &s->conv;
    const int64_t split = cvd_random_below(&s->random, tiling->steps);
    cvd_volume_load at = {0};
    double sum = 0;
    for (int step = 0; step < tiling->steps; step++) {
        if (step == 0 || step == split)
            at = cvd_volume_load_at(conv, tiling->plane_blocks, pixel, step);
        const int d = at.d + at.back, h = at.h + at.down, w = at.w + at.right;
        if (within(d, conv->d) && within(h, conv->h) && within(w, conv->w))
            sum += step_sum(s, packed, step, k,
                            (((int64_t)at.volume * conv->d + d) * conv->h + h) * conv->w + w,
                            at.block);
        cvd_volume_load_advance(conv, tiling->plane_blocks, &at);
    }
    return sum;
}

/* The consumer knows only of a plane's borders. */
static double halo_sum(subject *s, const cvd_igemm_tiling *tiling, const float *packed, int pixel,
                       int k)
{
    const cvd_conv *conv = &s->conv;
    const int row = pixel % TILE_ROWS, pixels = conv->d * conv->h * conv->w;
    double sum = 0;
    for (int block = 0; block < tiling->channel_blocks; block++) {
        const cvd_volume_patch patch =
            cvd_volume_patch_at(conv, tiling->plane_blocks, pixel - row, block);
        for (int tap = 0; tap < conv->r * conv->s; tap++) {
            const int down = tap / conv->s * conv->dilation_h,
                      right = tap % conv->s * conv->dilation_w;
            const int source = patch.pixel + row + down * conv->w + right;
            if (within(pixel / conv->w % conv->h - conv->pad_top + down, conv->h) &&
                within(pixel % conv->w - conv->pad_left + right, conv->w) && within(source, pixels))
                sum += step_sum(s, packed, tap * tiling->channel_blocks + block, k,
                                (int64_t)patch.volume * pixels + source, patch.block);
        }
    }
    return sum;
}

static bool check_mainloop(subject *s, cvd_igemm_mainloop mainloop)
{
    cvd_fused_gemm gemm;
    cvd_config configs[CVD_MAX_CONFIGS];
    if (cvd_igemm_refusal(&s->step, &hopper, mainloop) || !cvd_step_fused_gemm(&s->step, &gemm))
        return false;
    const size_t count = cvd_igemm_configs(&s->step, &hopper, mainloop, configs);
    ck_assert_uint_gt(count, 0);
    for (size_t i = 0; mainloop == CVD_IGEMM_HALO && s->conv.n > s->conv.o && i < count; i++)
        ck_assert_int_eq(s->conv.o * s->conv.p * s->conv.q %
                             cvd_igemm_make_tiling(&s->step, &hopper, &configs[i]).tile_rows,
                         0);
    compare(s, &gemm, mainloop == CVD_IGEMM_HALO ? halo_sum : im2col_sum);
    return true;
}

static bool check_im2col(subject *s)
{
    return check_mainloop(s, CVD_IGEMM_IM2COL);
}

static bool check_halo(subject *s)
{
    return check_mainloop(s, CVD_IGEMM_HALO);
}

static double unfolded_sum(subject *s, const cvd_igemm_tiling *tiling, const float *packed,
                           int pixel, int k)
{
    cvd_unfolded layer;
    cvd_step_unfolded(&s->step, &layer);
    const cvd_conv *flat = &layer.gemm.sources[0].conv;
    const int line = pixel / flat->q;
    double sum = 0;
    for (int r = 0; r < flat->r; r++) {
        const int h = line % flat->p * flat->stride_h - flat->pad_top + r * flat->dilation_h;
        if (!within(h, flat->h))
            continue;
        const cvd_unfolded_pixel at = cvd_unfolded_pixel_at(
            &layer.copy, (line / flat->p * flat->h + h) * flat->w + pixel % flat->q);
        for (int c = 0; c < flat->x_pitch; c++) {
            const int64_t source = cvd_unfolded_source(&layer.copy, at, c);
            if (source >= 0)
                sum += s->x[source] *
                       weight_at(s, packed, r * tiling->channel_blocks + c / BLOCK, k, c % BLOCK);
        }
    }
    return sum;
}

static bool check_unfolded(subject *s)
{
    cvd_config configs[CVD_MAX_CONFIGS];
    if (cvd_unfolded_refusal(&s->step, &hopper))
        return false;
    cvd_unfolded layer;
    cvd_step_unfolded(&s->step, &layer);
    ck_assert_uint_gt(cvd_unfolded_configs(&s->step, &hopper, configs), 0);
    ck_assert_uint_eq(configs[0].workspace_bytes,
                      sizeof(float) * layer.copy.pixels * layer.copy.pitch);
    compare(s, &layer.gemm, unfolded_sum);
    return true;
}

static bool check_gather(subject *s)
{
    const cvd_gemm_problem problem = cvd_gemm_step_problem(&s->step, false);
    cvd_config configs[CVD_GEMM_MAX_CONFIGS];
    if (cvd_gemm_refusal(&problem, &hopper))
        return false;
    ck_assert_uint_gt(cvd_gemm_configs(&problem, &hopper, configs), 0);
    const cvd_gemm_tiling tiling = cvd_gemm_make_tiling(&problem, configs);
    float *packed = pack(cvd_pack_gemm_panels(&tiling, s->step.nodes[0].weights));
    for (int i = 0; i < SAMPLES; i++) {
        const int pixel = (int)cvd_random_below(&s->random, tiling.pixels), k = i % s->conv.k;
        const cvd_volume_corner corner = cvd_volume_corner_at(&tiling, pixel, k / tiling.filters);
        double sum = 0;
        for (int depth = 0; depth < tiling.steps * tiling.step_depth; depth++) {
            const cvd_gemm_place at = cvd_gemm_place_at(&tiling, depth);
            const cvd_gemm_tap tap = cvd_volume_tap_at(&tiling, at);
            if (at.c < tiling.channels && cvd_volume_has_tap(&s->conv, corner, &tap))
                sum += s->x[corner.offset + tap.offset] *
                       packed[cvd_gemm_weight_index(&tiling, k / tiling.filters, k % tiling.filters,
                                                    depth)];
        }
        if (sum != expected_sum(s, pixel, k))
            ck_abort_msg("pixel %d, filter %d of %d from %d", pixel, k, s->conv.k, s->conv.c);
    }
    free(packed);
    return true;
}

static bool check_phases(subject *s)
{
    cvd_transposed layer;
    cvd_config configs[CVD_MAX_CONFIGS];
    if (cvd_transposed_refusal(&s->step, &hopper) || !cvd_step_transposed(&s->step, &layer))
        return false;
    ck_assert_uint_gt(cvd_transposed_configs(&s->step, &hopper, configs), 0);
    float *filters = pack(cvd_pack_fused_gemm_bias(&layer.gemm));
    float *packed = pack(cvd_pack_fused_gemm(&layer.gemm, false));
    for (int i = 0; i < SAMPLES; i++) {
        const int pixel = (int)cvd_random_below(&s->random, cvd_conv_pixels(&s->conv));
        const int column = (int)cvd_random_below(&s->random, s->conv.k), k = (int)filters[column];
        const int64_t offset =
            cvd_phases_row(&layer.phases, pixel) + cvd_phases_column(&layer.phases, column);
        if (value_at(s, s->step.nodes[1].output, offset) != expected_sum(s, pixel, k) + k ||
            weight_at(s, packed, 0, column, 0) !=
                s->step.nodes[0].weights[cvd_conv_taps(&s->conv) * k * s->conv.c])
            ck_abort_msg("pixel %d, column %d of %d", pixel, column, s->conv.k);
    }
    free(filters);
    free(packed);
    return true;
}

START_TEST(hopper_loads_each_tap_of_a_volume)
{
    ck_assert_int_ge(check_rows(volume_convs, 1, _i, check_im2col), 10);
}
END_TEST

START_TEST(halo_patches_are_zero_outside_their_volume)
{
    ck_assert_int_ge(check_rows(volume_convs, 1, _i, check_halo), 4);
}
END_TEST

START_TEST(first_layers_unfold_to_the_same_sums)
{
    ck_assert_int_ge(check_rows(volume_convs, 1, _i, check_unfolded), 3);
}
END_TEST

START_TEST(portable_gemms_gather_each_tap_of_a_volume)
{
    ck_assert_int_ge(check_rows(volume_convs, 1, _i, check_gather), 15);
}
END_TEST

START_TEST(phases_land_where_the_copy_puts_them)
{
    ck_assert_int_eq(check_rows(transposed_convs, 2, _i, check_phases), 5);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("volumes");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, hopper_loads_each_tap_of_a_volume, 0, 2);
    tcase_add_loop_test(tests, halo_patches_are_zero_outside_their_volume, 0, 2);
    tcase_add_loop_test(tests, first_layers_unfold_to_the_same_sums, 0, 2);
    tcase_add_loop_test(tests, portable_gemms_gather_each_tap_of_a_volume, 0, 2);
    tcase_add_loop_test(tests, phases_land_where_the_copy_puts_them, 0, 2);
    Suite *suite = suite_create("volume");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
