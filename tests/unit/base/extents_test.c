#include "base/extents.h"
#include "base/random.h"
#include "runner.h"

#include <string.h>

enum { BYTES = 2000, PARTS = 300, ROUNDS = 20000 };

static size_t first_fit(const char *used, size_t bytes)
{
    for (size_t at = 0, run = 0; at < BYTES; at++) {
        run = used[at] ? 0 : run + 1;
        if (run == bytes)
            return at + 1 - run;
    }
    return BYTES;
}

START_TEST(parts_come_from_the_lowest_gap_and_merge_again)
{
    cvd_extents extents;
    ck_assert(cvd_extents_init(&extents, BYTES));
    cvd_extent parts[PARTS] = {0};
    char used[BYTES] = {0};
    uint64_t state = 1;
    int refusals = 0;
    for (int round = 0; round < ROUNDS + PARTS; round++) {
        cvd_extent *part =
            &parts[round < ROUNDS ? cvd_random_next(&state) % PARTS : (size_t)round - ROUNDS];
        if (part->bytes > 0) {
            cvd_extents_give_back(&extents, *part);
            memset(used + part->offset, 0, part->bytes);
            *part = (cvd_extent){0};
        } else if (round < ROUNDS) {
            const size_t bytes = 1 + cvd_random_next(&state) % 24;
            const bool taken = cvd_extents_take(&extents, bytes, part);
            if ((taken ? part->offset : BYTES) != first_fit(used, bytes))
                ck_abort_msg("round %d: %zu bytes are not at the first fit", round, bytes);
            memset(used + part->offset, 1, part->bytes);
            refusals += !taken;
        }
    }
    ck_assert_int_gt(refusals, 0);
    ck_assert_uint_eq(extents.gap_count, 1);
    ck_assert_uint_eq(extents.free_bytes, BYTES);
    cvd_extents_free(&extents);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("extents");
    TCase *tests = tcase_create("extents");
    tcase_add_test(tests, parts_come_from_the_lowest_gap_and_merge_again);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
