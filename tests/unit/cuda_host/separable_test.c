/* The plans and packings of the separable kernel, read as it reads them. */
#include "backend/cases.h"
#include "backend/element.h"
#include "base/arith.h"
#include "conv/separable/tiling.h"
#include "runner.h"

#include <stdlib.h>
#include <string.h>

enum { RANDOM_CHAINS = 200 };

static const cvd_gpu gpus[] = {{9, 0, 132}, {7, 5, 40}};

static const char *why; /* of the case at hand */

/* Check's own assertions write to a pipe each time that they pass. */
#define require(condition) ((condition) ? (void)0 : ck_abort_msg("%s: %s", why, #condition))

static void check_memory(const cvd_separable_tiling *tiling, const cvd_gpu *gpu)
{
    const cvd_separable_memory *m = &tiling->memory;
    const int slots = tiling->patch_rows * tiling->patch_columns;
    require(m->total <= cvd_separable_shared_limit(gpu));
    require((m->places | m->results | m->first_warp | m->warp_bytes | m->planes | m->plane_bytes) %
                CVD_PIECE_BYTES ==
            0);
    require(m->pixel_bytes % 32 == 16 && m->result_bytes % 32 == 16);
    require(m->pixel_bytes > 2 * tiling->input_channels);
    require(m->result_bytes > tiling->slab_groups * CVD_GROUP_BYTES);
    require(slots <= CVD_SEPARABLE_MAX_SLOTS && tiling->patch_columns < 64);
    require(!tiling->depth || m->plane_bytes > slots * CVD_PIECE_BYTES);
}

/* The block holds just what it needs of the patch, which reaches every output's last tap. */
static void check_span(const cvd_separable_tiling *tiling, cvd_separable_span span, int patch,
                       int extent)
{
    require(span.count > 0 && (span.count - 1) * tiling->conv.stride_h + tiling->conv.r <= patch);
    for (int i = 0; i < patch; i++) {
        const bool inside = span.corner + i >= 0 && span.corner + i < extent;
        const bool held = i >= span.first_held && i < span.first_held + span.held;
        require(held == (inside || !tiling->depth));
    }
}

static void count_outputs(const cvd_separable_tiling *tiling, const cvd_separable_tile *tile,
                          int *groups)
{
    for (int walker = 0; walker < CVD_WALKERS; walker++) {
        const cvd_separable_walk walk = cvd_separable_walk_of(tiling, tile, walker);
        require(walk.count <= tile->steps);
        for (int step = 0; step < walk.count; step++) {
            const int pixel = (int)walk.first + step * tiling->conv.q;
            require(pixel < tiling->conv.p * tiling->conv.q);
            groups[pixel] += tile->groups;
        }
    }
}

/* The last image's blocks give each of its pixels every group once. */
static void check_tiles(const cvd_separable_tiling *tiling)
{
    const cvd_conv *conv = &tiling->conv;
    const int pixels = conv->p * conv->q;
    int *groups = calloc(pixels, sizeof *groups);
    for (int64_t block = tiling->blocks - tiling->blocks / conv->n; block < tiling->blocks;
         block++) {
        const cvd_separable_tile tile = cvd_separable_tile_at(tiling, (int)block);
        const int held = tile.rows.held * tile.columns.held;
        require(tile.image == conv->n - 1 && tile.groups > 0);
        require(cvd_round_up(held, 16) * tiling->memory.pixel_bytes <= tiling->memory.places);
        check_span(tiling, tile.rows, tiling->patch_rows, conv->h);
        check_span(tiling, tile.columns, tiling->patch_columns, conv->w);
        count_outputs(tiling, &tile, groups);
    }
    for (int i = 0; i < pixels; i++)
        require(groups[i] == tiling->groups);
    free(groups);
}

/* Gives the number of configurations. */
static size_t check_case(const step_case *row, const cvd_gpu *gpu)
{
    why = row->why;
    const cvd_step step = case_step(row, CVD_FP16);
    if (cvd_separable_refusal(&step, gpu))
        return 0;
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_separable_configs(&step, gpu, configs);
    for (size_t i = 0; i < count; i++) {
        const cvd_separable_tiling tiling = cvd_separable_make_tiling(&step, &configs[i]);
        require(configs[i].estimate_s > 0 && isfinite(configs[i].estimate_s));
        for (size_t j = 0; j < i; j++)
            require(strcmp(configs[i].text, configs[j].text) != 0);
        require(tiling.warps <= CVD_SEPARABLE_MAX_WARPS);
        require(tiling.project.node == CVD_NO_NODE || tiling.slabs.value == 1);
        check_memory(&tiling, gpu);
        check_tiles(&tiling);
    }
    return count;
}

START_TEST(tilings_are_sound)
{
    size_t of_table = 0, of_chains = 0;
    for (size_t i = 0; i < step_case_count; i++)
        of_table += check_case(&step_cases[i], &gpus[_i]);
    for (int seed = 0; seed < RANDOM_CHAINS; seed++) {
        const step_case row = random_chain(seed);
        of_chains += check_case(&row, &gpus[_i]);
    }
    ck_assert(of_table > 0 && of_chains > 0);
}
END_TEST

START_TEST(places_fill_a_row_and_keep_walkers_side_by_side)
{
    why = "places";
    for (int width = 1; width < 64; width++) {
        uint64_t taken = 0;
        for (int column = 0; column < width; column++) {
            const int place = cvd_separable_place(column, width, _i);
            taken |= UINT64_C(1) << place;
            require(cvd_separable_place(column + _i, width, _i) == place + 1);
        }
        require(taken == (UINT64_C(1) << width) - 1);
    }
}
END_TEST

#define LAYER(c, side) .in = {1, c, 16, 16}, .k = (c), .groups = (c), .size = {side, side}

/* clang-format off */
static const struct {
    step_case row;
    const char *word; /* of the refusal */
} refusals[] = {
    {{"all three", LAYER(37, 5), .expand = {.c = 8}, .pointwise = {8, .residual = true}}, NULL},
    {{"a lone depthwise", LAYER(32, 3)}, "before or after"},
    {{"groups of two", .in = {1, 8, 9, 9}, .k = 8, .groups = 4, .expand = {.c = 8}},
     "before or after"},
    {{"a rare activation", LAYER(32, 3), .expand = {8, .then = {.kind = CVD_FN_TANH}}},
     "before or after"},
    {{"7x7", LAYER(32, 7), .expand = {.c = 8}}, "3x3 and 5x5"},
    {{"unequal strides", LAYER(32, 3), .stride = {1, 2}, .expand = {.c = 8}}, "stride"},
    {{"a dilation", LAYER(32, 3), .dilation = {2, 2}, .expand = {.c = 8}}, "dilation"},
    {{"an early residual", LAYER(32, 3), .residual = RESIDUAL_OWN, .pointwise = {.k = 8}},
     "residual"},
    {{"ragged inputs", LAYER(32, 3), .expand = {.c = 12}}, "multiples of 8"},
    {{"ragged filters", LAYER(32, 3), .pointwise = {.k = 12}}, "multiples of 8"},
    {{"odd pitches", LAYER(32, 3), .expand = {.c = 8}, .pitch = PITCH_ODD}, "multiples of 8"},
    {{"too much to hold", LAYER(8192, 3), .pointwise = {.k = 8}}, "shared memory"},
    {{"too many channels", LAYER(16392, 3), .expand = {.c = 8}}, "16,384"},
    {{"a 2 GiB image", .in = {1, 64, 4096, 4096}, .k = 64, .groups = 64, .size = {3, 3},
      .pointwise = {.k = 8}}, "2 GiB"},
};
/* clang-format on */

START_TEST(refusals_name_their_cause)
{
    why = refusals[_i].row.why;
    const cvd_step step = case_step(&refusals[_i].row, CVD_FP16);
    const cvd_step coarse = case_step(&refusals[_i].row, CVD_BFLOAT16);
    const char *refusal = cvd_separable_refusal(&step, gpus), *word = refusals[_i].word;
    require(word ? refusal && strstr(refusal, word) : !refusal);
    require(cvd_separable_refusal(&coarse, gpus));
}
END_TEST

enum { K = 24, C = 40, SIZE = 5 };

/* Weight i is i + 1. The caller frees the result. */
static void *pack(cvd_packing (*describe)(const cvd_filter *), cvd_filter filter, int *count)
{
    float weights[K * C];
    for (int i = 0; i < K * C; i++)
        weights[i] = (float)(i + 1);
    const cvd_packing packing = describe(&filter);
    void *packed = calloc(1, packing.bytes);
    packing.pack(packed, weights, packing.context);
    *count = (int)packing.bytes / 2;
    return packed;
}

START_TEST(fragments_hold_each_weight_among_zeros)
{
    why = _i ? "projection" : "expansion";
    int count;
    void *packed = pack(_i ? cvd_pack_projection : cvd_pack_expansion,
                        (cvd_filter){NULL, K, C, 1, 1, CVD_FP16, NULL}, &count);
    require(count == 32 * 48);
    for (int i = 0; i < count; i++) {
        const int fragment = i / 256, column = i / 32 % 8, t = i / 8 % 4, half = i / 4 % 2;
        const int c = fragment % 3 * 16 + i / 2 % 2 * 8 + 2 * t + i % 2;
        const int k =
            fragment / 3 * 16 + (_i ? column / 2 * 4 + half * 2 + column % 2 : half * 8 + column);
        require(cvd_element_at(packed, CVD_F16, i) == (k < K && c < C ? k * C + c + 1 : 0));
    }
    free(packed);
}
END_TEST

START_TEST(taps_pair_the_halves_of_a_group)
{
    why = "taps";
    int count;
    void *packed =
        pack(cvd_pack_group_taps, (cvd_filter){NULL, K, 1, SIZE, SIZE, CVD_FP16, NULL}, &count);
    require(count == 32 * CVD_TAP_WORDS(SIZE));
    for (int i = 0; i < count; i++) {
        const int row = i / 2 / CVD_TAP_WORDS(SIZE), tap = i / 2 % CVD_TAP_WORDS(SIZE);
        const int k = row / 8 * 16 + i % 2 * 8 + row % 8;
        require(cvd_element_at(packed, CVD_F16, i) ==
                (k < K && tap < SIZE * SIZE ? k * SIZE * SIZE + tap + 1 : 0));
    }
    free(packed);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("separable");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, tilings_are_sound, 0, CVD_COUNT(gpus));
    tcase_add_loop_test(cases, places_fill_a_row_and_keep_walkers_side_by_side, 1, 3);
    tcase_add_loop_test(cases, refusals_name_their_cause, 0, CVD_COUNT(refusals));
    tcase_add_loop_test(cases, fragments_hold_each_weight_among_zeros, 0, 2);
    tcase_add_test(cases, taps_pair_the_halves_of_a_group);
    Suite *suite = suite_create("separable");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
