#include "runner.h"

#include "base/random.h"
#include "tasks/top_k.h"

#include <math.h>

enum { MOST = 40 };

static float rank_of(float score)
{
    return isnan(score) ? INFINITY : score;
}

/* Few distinct scores, so that ties are common. */
START_TEST(best_classes_match_repeated_search)
{
    uint64_t random = 3;
    for (int round = 0; round < 2000; round++) {
        const int64_t count = 1 + cvd_random_below(&random, MOST);
        const int64_t wanted = 1 + cvd_random_below(&random, count);
        float scores[MOST] = {0};
        for (int i = 0; i < count; i++) {
            const int64_t draw = cvd_random_below(&random, 12);
            scores[i] = draw == 0 ? NAN : (float)(draw - 6);
        }
        cvd_class best[2 * MOST];
        cvd_top_k(scores, count, best, wanted);
        for (int place = 0; place < wanted; place++) {
            int top = 0;
            for (int i = 1; i < count; i++)
                top = rank_of(scores[i]) > rank_of(scores[top]) ? i : top;
            if (best[place].index != top || rank_of(best[place].score) != rank_of(scores[top]))
                ck_abort_msg("round %d, place %d: expected class %d", round, place, top);
            scores[top] = -INFINITY;
        }
    }
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("classify");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, best_classes_match_repeated_search);
    Suite *suite = suite_create("server classify");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
