#include "planner/arena.h"

#include "backend/step.h"
#include "base/arith.h"
#include "base/random.h"
#include "runner.h"

#include <stdlib.h>

enum { UNIT = CVD_ALIGNMENT, MOST_BUFFERS = 120 };

/* Sizes and offsets are in units. */
static const struct {
    const char *why;
    int count;
    struct {
        int size, first, last, offset;
    } buffers[6];
    int arena;
} cases[] = {
    {"a chain alternates between two places",
     4,
     {{1, 0, 1, 0}, {1, 1, 2, 1}, {1, 2, 3, 0}, {1, 3, 4, 1}},
     2},
    {"a buffer is still in use at its last step", 2, {{1, 0, 1, 0}, {1, 1, 1, 1}}, 2},
    {"the room freed last beats the lowest one",
     5,
     {{1, 0, 0, 0}, {1, 0, 9, 1}, {1, 0, 1, 2}, {1, 0, 9, 3}, {1, 2, 2, 2}},
     4},
    {"the room freed last beats a closer fit",
     5,
     {{1, 0, 0, 0}, {1, 0, 9, 1}, {4, 0, 1, 2}, {1, 0, 9, 6}, {1, 2, 2, 2}},
     7},
    {"merged room is cut at its warm end", 3, {{3, 0, 0, 0}, {1, 0, 1, 3}, {1, 2, 2, 3}}, 4},
    {"free neighbours merge on both sides",
     5,
     {{1, 0, 0, 0}, {1, 0, 1, 1}, {1, 0, 0, 2}, {1, 0, 9, 3}, {3, 2, 2, 0}},
     4},
    {"free room at the top grows", 3, {{1, 0, 9, 0}, {1, 0, 0, 1}, {3, 1, 1, 1}}, 4},
    {"nothing to place", 0, {{0}}, 0},
};

START_TEST(places_as_expected)
{
    cvd_buffer buffers[6];
    for (int i = 0; i < cases[_i].count; i++)
        buffers[i] = (cvd_buffer){.bytes = (size_t)cases[_i].buffers[i].size * UNIT,
                                  .first_step = cases[_i].buffers[i].first,
                                  .last_step = cases[_i].buffers[i].last};
    size_t arena_bytes;
    cvd_error err;
    assert_ok(cvd_arena_place(buffers, cases[_i].count, &arena_bytes, &err), &err);
    for (int i = 0; i < cases[_i].count; i++)
        ck_assert_msg(buffers[i].offset_bytes / UNIT == (size_t)cases[_i].buffers[i].offset,
                      "%s: buffer %d is at %zu", cases[_i].why, i, buffers[i].offset_bytes / UNIT);
    ck_assert_msg(arena_bytes == (size_t)cases[_i].arena * UNIT, "%s: the arena has %zu bytes",
                  cases[_i].why, arena_bytes);
}
END_TEST

static bool collide(const cvd_buffer *a, const cvd_buffer *b)
{
    return a->first_step <= b->last_step && b->first_step <= a->last_step &&
           a->offset_bytes < b->offset_bytes + b->bytes &&
           b->offset_bytes < a->offset_bytes + a->bytes;
}

START_TEST(live_buffers_never_overlap)
{
    uint64_t seed = (uint64_t)_i;
    cvd_buffer buffers[MOST_BUFFERS];
    size_t total_bytes = 0, arena_bytes;
    for (int i = 0, step = 0; i < MOST_BUFFERS; i++) {
        step += (int)cvd_random_below(&seed, 3);
        const int64_t longest = cvd_random_below(&seed, 10) ? 4 : 40;
        const int64_t largest = INT64_C(1) << (8 + cvd_random_below(&seed, 8));
        buffers[i] = (cvd_buffer){.bytes = (size_t)cvd_random_below(&seed, largest) + 1,
                                  .first_step = step,
                                  .last_step = step + (int)cvd_random_below(&seed, longest)};
        total_bytes += buffers[i].bytes;
    }
    cvd_error err;
    assert_ok(cvd_arena_place(buffers, MOST_BUFFERS, &arena_bytes, &err), &err);

    for (int i = 0; i < MOST_BUFFERS; i++) {
        ck_assert_uint_eq(buffers[i].offset_bytes % CVD_ALIGNMENT, 0);
        ck_assert_uint_le(buffers[i].offset_bytes + buffers[i].bytes, arena_bytes);
        for (int j = 0; j < i; j++)
            if (collide(&buffers[i], &buffers[j]))
                ck_abort_msg("seed %d: buffers %d and %d overlap", _i, j, i);
    }
    ck_assert_uint_lt(arena_bytes, total_bytes / 2);
}
END_TEST

/* Every other buffer lives on, and the holes between them are just too small for what follows. */
START_TEST(copes_with_very_many_holes)
{
    enum { COUNT = 200000, HALF = COUNT / 2 };
    cvd_buffer *buffers = calloc(COUNT, sizeof *buffers);
    ck_assert_ptr_nonnull(buffers);
    for (int i = 0; i < HALF; i++) {
        buffers[i] = (cvd_buffer){.bytes = (size_t)2 * UNIT, .last_step = i % 2 ? COUNT : 0};
        buffers[HALF + i] =
            (cvd_buffer){.bytes = (size_t)3 * UNIT, .first_step = i + 1, .last_step = i + 1};
    }
    size_t arena_bytes;
    cvd_error err;
    assert_ok(cvd_arena_place(buffers, COUNT, &arena_bytes, &err), &err);
    ck_assert_uint_eq(arena_bytes, (size_t)(2 * HALF + 3) * UNIT);
    free(buffers);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("memory");
    TCase *tests = tcase_create("placement");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, places_as_expected, 0, CVD_COUNT(cases));
    tcase_add_loop_test(tests, live_buffers_never_overlap, 0, 40);
    tcase_add_test(tests, copes_with_very_many_holes);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
