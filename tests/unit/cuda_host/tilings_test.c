/* What the kernels need of their plans, over the same steps that they are tested on. A plan that
 * breaks one of these rules would hang a GPU or leave outputs unwritten. */
#include "backend/cases.h"
#include "backend/quantised_cases.h"
#include "base/arith.h"
#include "common/packing.h"
#include "conv/hopper/igemm/tiling.h"
#include "conv/hopper/stem/tiling.h"
#include "conv/im2col/tiling.h"
#include "runner.h"

enum { RANDOM_CASES = 300, CASES_PER_TEST = 25 };

static const cvd_gpu gpus[] = {{9, 0, 132}, {9, 0, 114}, {9, 0, 16}}; /* SXM, PCIe, a MIG slice */

#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s, %s: %s", why, text, #condition);                                     \
    } while (0)

static void check_igemm(const cvd_step *step, const cvd_gpu *gpu, const cvd_config *config,
                        const char *why)
{
    const char *text = config->text;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_igemm_tiling tiling = cvd_igemm_make_tiling(step, gpu, config);
    const cvd_igemm_choice *choice = &tiling.choice;
    const int band = 128 / (int)cvd_dtype_bytes(cvd_precision_storage(step->precision));
    const int tiles = tiling.row_tiles * tiling.column_tiles;

    require(config->estimate_s > 0);
    require((int64_t)tiling.row_tiles * tiling.tile_rows >= cvd_conv_pixels(&conv));
    require(tiling.column_tiles * tiling.tile_columns >= conv.k);
    require((int64_t)tiling.column_tiles * tiling.tile_columns <=
            cvd_round_up(conv.k, CVD_WIDEST_TILE));
    require((tiling.shared_bytes + CVD_HOPPER_BLOCK_RESERVE_BYTES) * choice->blocks <=
            CVD_HOPPER_SHARED_BYTES);
    require(tiling.weights_offset % 1024 == 0 && tiling.output_offset % 1024 == 0);
    require(tiling.barrier_offset % 128 == 0 && tiling.prefetch_bytes % 16 == 0);
    require(choice->stages <= CVD_IGEMM_MAX_STAGES && choice->patches <= CVD_IGEMM_MAX_PATCHES);
    require(choice->stages >= 2 || (choice->patches && choice->resident) ||
            (choice->stages == 1 && tiling.steps <= choice->split && tiling.grid >= tiles));
    require(tiling.box_rows <= 256 && tiling.box_rows % 8 == 0 &&
            tiling.patch_rows % tiling.box_rows == 0);
    require(!choice->patches || tiling.patch_rows >= tiling.tile_rows +
                                                         (conv.r - 1) * conv.dilation_h * conv.w +
                                                         (conv.s - 1) * conv.dilation_w);
    require(!choice->resident || tiling.output_offset - tiling.weights_offset ==
                                     cvd_ceil_div(tiling.steps, choice->split) *
                                         tiling.tile_columns * CVD_TILE_ROW_BYTES);
    const cvd_footprint spread = cvd_igemm_spread(&tiling, gpu, (cvd_footprint){0, 0});
    require(spread.shared_bytes >= tiling.shared_bytes && spread.grid % choice->split == 0);
    require(spread.grid == tiling.grid || (spread.grid > tiling.grid && tiling.grid >= tiles));
    if (choice->split > 1) {
        require(tiling.grid == tiles * choice->split && tiling.steps >= choice->split);
        require(conv.k % 4 == 0);
        return;
    }
    if (strstr(text, " direct ")) {
        require(tiling.grid == tiles && choice->buffers == 0 && conv.k % (band / 8) == 0);
        return;
    }
    require(tiling.grid >= 1 && tiling.grid <= tiles);
    cvd_fused_gemm product;
    require(cvd_step_fused_gemm(step, &product));
    const int buffer_bytes = cvd_igemm_buffer_bytes(&product, tiling.tile_rows);
    require(buffer_bytes % 1024 == 0 && tiling.barrier_offset - tiling.output_offset ==
                                            tiling.teams * choice->buffers * buffer_bytes);
    require((choice->kernel >= CVD_IGEMM_FIRST_QUANT_KERNEL) ==
            cvd_precision_is_quantised(step->precision));
    require(choice->buffers >= cvd_min(2, tiling.tile_columns / band));
    require(choice->buffers <= CVD_IGEMM_MAX_BUFFERS);
    require(!choice->resident || tiling.grid % tiling.column_tiles == 0);
}

static void check_stem(const cvd_step *step, const cvd_config *config, const char *why)
{
    const char *text = config->text;
    const cvd_stem_tiling tiling = cvd_stem_make_tiling(step, config);
    const cvd_conv *conv = &tiling.conv, *pool = &tiling.pool;
    require(tiling.shared_bytes + CVD_HOPPER_BLOCK_RESERVE_BYTES <= CVD_HOPPER_SHARED_BYTES);
    require(tiling.row_tiles * tiling.tile_rows >= pool->p);
    require(tiling.column_tiles * tiling.tile_columns >= pool->q);
    require(tiling.filter_tiles * CVD_STEM_FILTERS >= conv->k);
    require(tiling.form.rows >= conv->r && 4 * tiling.form.slices >= conv->s);
    require(tiling.form.twins * pool->p >= tiling.output_rows);
    require(tiling.form.twins == 1 || (2 * conv->k <= CVD_STEM_FILTERS && pool->r == 1));
    require(tiling.form.lines == 1 ? conv->stride_w <= 2 : tiling.width == CVD_STEM_NARROW);
    /* The last pair of taps starts this many cells after its column's own. */
    require((4 * tiling.form.slices - 2) / conv->stride_w <= CVD_STEM_SPARE_CELLS);
    for (int q = 0; q < pool->q; q += tiling.tile_columns) {
        const int64_t last = cvd_min(q + tiling.tile_columns, pool->q) - 1;
        const int64_t begin = cvd_max(0, (int64_t)q * pool->stride_w - pool->pad_left);
        require(cvd_min(conv->q, last * pool->stride_w - pool->pad_left + pool->s) - begin <=
                tiling.width);
    }
}

static void check_im2col(const cvd_step *step, int room_mib, const char *why)
{
    const char *text = "im2col";
    const cvd_im2col_tiling tiling = cvd_im2col_make_tiling(step, room_mib);
    int64_t covered = 0;
    for (int64_t slice = 0; slice < tiling.slices; slice++) {
        const int64_t start = cvd_im2col_slice_start(&tiling, slice);
        require(start >= 0 && start <= covered);
        covered = start + tiling.slice_pixels;
    }
    require(covered == tiling.pixels);
    require(tiling.slice_pixels == 1 ||
            tiling.matrix_bytes + tiling.library_bytes <= (size_t)room_mib << 20);
    require(tiling.copies || tiling.slices == 1);
}

static void check_step(const cvd_step *step, const cvd_gpu *gpu, const char *why)
{
    const char *text = "an algorithm that accepts a step";
    cvd_config configs[CVD_MAX_CONFIGS];
    for (cvd_igemm_mainloop mainloop = CVD_IGEMM_IM2COL; mainloop <= CVD_IGEMM_HALO; mainloop++) {
        if (cvd_igemm_refusal(step, gpu, mainloop))
            continue;
        const size_t count = cvd_igemm_configs(step, gpu, mainloop, configs);
        require(count > 0 && count < CVD_MAX_CONFIGS);
        for (size_t i = 0; i < count; i++)
            check_igemm(step, gpu, &configs[i], why);
    }
    if (!cvd_stem_refusal(step, gpu)) {
        const size_t count = cvd_stem_configs(step, gpu, configs);
        require(count > 0);
        for (size_t i = 0; i < count; i++)
            check_stem(step, &configs[i], why);
    }
}

static void check_case(const step_case *row)
{
    for (size_t g = 0; g < CVD_COUNT(gpus) && case_starts_with_conv(row); g++) {
        const char *why = row->why ? row->why : "a seeded case";
        for (cvd_precision precision = 0; precision < CVD_FLOAT_PRECISIONS; precision++) {
            const cvd_step step = case_step(row, precision);
            check_step(&step, &gpus[g], why);
            check_im2col(&step, 128, why);
            check_im2col(&step, 2, why);
        }
        for (int variant = 0; variant < QUANT_VARIANTS; variant++) {
            cvd_step step = case_step(row, CVD_FP16);
            if (quant_step(&step, variant))
                check_step(&step, &gpus[g], why);
        }
    }
}

START_TEST(tilings_of_the_table_are_sound)
{
    for (size_t i = 0; i < step_case_count; i++)
        check_case(&step_cases[i]);
}
END_TEST

START_TEST(tilings_of_random_steps_are_sound)
{
    for (int i = 0; i < CASES_PER_TEST; i++) {
        step_case row = random_case(_i * CASES_PER_TEST + i);
        row.in[CVD_N] *= 1 + i * i; /* from a few tiles to many waves */
        check_case(&row);
    }
}
END_TEST

START_TEST(every_other_launch_of_one_wave_takes_each_multiprocessor_once)
{
    cvd_igemm_tiling tiling = {.choice.split = 1,
                               .grid = 100,
                               .row_tiles = 25,
                               .column_tiles = 4,
                               .shared_bytes = 113 * 1024 - 128};
    cvd_footprint last = {0, 0};
    for (int i = 0; i < 4; i++) {
        last = cvd_igemm_spread(&tiling, &gpus[0], last);
        ck_assert_int_eq(last.grid, i % 2 ? 100 : 132);
        ck_assert_int_eq(last.shared_bytes, 113 * 1024 + (i % 2 ? -128 : 128));
    }
    ck_assert_int_eq(cvd_igemm_spread(&tiling, &gpus[0], (cvd_footprint){132, 200000}).grid, 132);
    tiling.row_tiles = 26; /* some blocks take two tiles, which they find by the grid's size */
    ck_assert_int_eq(cvd_igemm_spread(&tiling, &gpus[0], last).grid, 100);
}
END_TEST

START_TEST(every_kernel_in_8_bits_is_tried_on_some_row)
{
    uint64_t tried = 0;
    for (size_t row = 0; row < step_case_count; row++) {
        cvd_step step = case_step(&step_cases[row], CVD_FP16);
        cvd_config configs[CVD_MAX_CONFIGS];
        if (!quant_step(&step, _i))
            continue;
        for (cvd_igemm_mainloop mainloop = CVD_IGEMM_IM2COL; mainloop <= CVD_IGEMM_HALO; mainloop++)
            for (size_t i = cvd_igemm_refusal(&step, gpus, mainloop)
                                ? 0
                                : cvd_igemm_configs(&step, gpus, mainloop, configs);
                 i > 0; i--)
                tried |= 1ULL << cvd_igemm_make_tiling(&step, gpus, &configs[i - 1]).choice.kernel;
    }
    const int end = CVD_IGEMM_FIRST_QUANTISING_KERNEL + (CVD_IGEMM_QUANTISING_TILES(CVD_IGEMM_ONE));
    const uint64_t encoding = 1ULL << CVD_IGEMM_FIRST_QUANTISING_KERNEL;
    ck_assert_uint_eq(tried, _i < VARIANT_FROM_FP16
                                 ? encoding - (1ULL << CVD_IGEMM_FIRST_QUANT_KERNEL)
                                 : (1ULL << end) - encoding);
}
END_TEST

START_TEST(only_hopper_gets_hopper_kernels)
{
    const step_case row = {"stem", .in = {1, 3, 32, 32}, .k = 64, .size = {3, 3}};
    const cvd_step step = case_step(&row, CVD_FP16);
    ck_assert(!cvd_igemm_refusal(&step, &gpus[0], CVD_IGEMM_IM2COL) &&
              !cvd_stem_refusal(&step, &gpus[0]));
    const cvd_gpu others[] = {{8, 0, 108}, {10, 0, 148}};
    for (size_t i = 0; i < CVD_COUNT(others); i++)
        ck_assert(cvd_igemm_refusal(&step, &others[i], CVD_IGEMM_IM2COL) &&
                  cvd_stem_refusal(&step, &others[i]));
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("plans");
    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, tilings_of_the_table_are_sound);
    tcase_add_loop_test(cases, tilings_of_random_steps_are_sound, 0, RANDOM_CASES / CASES_PER_TEST);
    tcase_add_test(cases, every_other_launch_of_one_wave_takes_each_multiprocessor_once);
    tcase_add_loop_test(cases, every_kernel_in_8_bits_is_tried_on_some_row, 0, QUANT_VARIANTS);
    tcase_add_test(cases, only_hopper_gets_hopper_kernels);
    Suite *suite = suite_create("plans");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
