/* Which layers may fuse, and the choice among groups that overlap. */
#include "rig.h"

#include "base/arith.h"
#include "base/random.h"
#include "planner/cover.h"

#include <math.h>
#include <stdlib.h>

/* What algorithms with these two patterns offer. out has room for eight groups. */
static int offered(cvd_pattern *one, cvd_pattern *other, const cvd_graph *graph, int last,
                   cvd_group *out)
{
    const cvd_algorithm *algorithms[] = {&(cvd_algorithm){.offer = one},
                                         &(cvd_algorithm){.offer = other}};
    cvd_group_list list = {0};
    cvd_error err;
    assert_ok(cvd_groups_ending_at(&list,
                                   &(cvd_backend){.algorithms = algorithms, .algorithm_count = 2},
                                   graph, last, &err),
              &err);
    for (int i = 0; i < list.count && i < 8; i++)
        out[i] = list.items[i];
    free(list.items);
    return list.count;
}

static const struct {
    const char *why, *layers;
    bool conv_is_output, conv_has_residual;
    int groups;
} fusions[] = {
    {"conv, then pool", "cp", .groups = 1},
    {"pool of the input", "p"},
    {"pool of a pool", "pp"},
    {"the conv's output is needed too", "cp", .conv_is_output = true},
    {"the conv has a residual", "cp", .conv_has_residual = true},
};

START_TEST(a_pool_fuses_with_a_conv_that_only_it_reads)
{
    cvd_error err;
    cvd_graph *graph = chain_graph(fusions[_i].layers, "net");
    cvd_layer *first = &graph->layers[0];
    if (fusions[_i].conv_is_output)
        assert_ok(cvd_graph_add_output(graph, "also", first->outputs[0], &err), &err);
    if (fusions[_i].conv_has_residual)
        first->inputs[first->input_count++] = first->inputs[0];
    cvd_group groups[8];
    ck_assert_msg(offered(cvd_cuda_offer, NULL, graph, graph->layer_count - 1, groups) ==
                      fusions[_i].groups,
                  "%s", fusions[_i].why);
    cvd_graph_destroy(graph);
}
END_TEST

/* A 3x3 convolution and three 1x1s. The second layer's output is an output of the network too. */
START_TEST(a_chain_may_give_away_its_middle_but_not_its_head)
{
    cvd_error err;
    cvd_graph *graph = chain_graph("cddd", "net");
    assert_ok(cvd_graph_add_output(graph, "also", graph->layers[1].outputs[0], &err), &err);
    cvd_group groups[8];
    ck_assert_int_eq(offered(cvd_cuda_offer, NULL, graph, 2, groups), 2);
    ck_assert(groups[0].layer_count == 2 && groups[0].layers[0] == 1);
    ck_assert(groups[1].layer_count == 3 && groups[1].layers[0] == 0);
    ck_assert_int_eq(offered(cvd_cuda_offer, NULL, graph, 3, groups), 1); /* a 1x1 is no head */

    assert_ok(cvd_graph_add_output(graph, "head", graph->layers[0].outputs[0], &err), &err);
    ck_assert_int_eq(offered(cvd_cuda_offer, NULL, graph, 2, groups), 1);
    cvd_graph_destroy(graph);
}
END_TEST

START_TEST(a_chain_waits_for_no_earlier_reader_of_its_middle)
{
    cvd_graph *graph = chain_graph("dpd", "net");
    graph->layers[2].inputs[0] = graph->layers[0].outputs[0];
    cvd_group groups[8];
    ck_assert_int_eq(offered(cvd_cuda_offer, NULL, graph, 2, groups), 0);
    cvd_graph_destroy(graph);
}
END_TEST

/* Every set of up to five earlier layers, largest first, with the last layer. */
static void offer_subsets(const cvd_graph *graph, int last, cvd_offers *out)
{
    for (unsigned set = 32; set-- > 0;) {
        cvd_group group = {{last}, 1};
        for (int i = 0; i < 5; i++)
            if (set >> i & 1)
                cvd_group_add(&group, graph, i, CVD_OP_CONV);
        cvd_offer(out, &group);
    }
}

START_TEST(any_number_of_groups_is_listed_once_with_parts_first)
{
    cvd_graph *graph = chain_graph("dddddd", "net");
    cvd_group groups[8];
    ck_assert_int_eq(offered(offer_subsets, offer_subsets, graph, 5, groups), 31);
    ck_assert(groups[0].layer_count == 2 && groups[2].layer_count == 3);
    cvd_graph_destroy(graph);
}
END_TEST

START_TEST(a_step_matches_a_pattern_only_as_a_whole)
{
    cvd_graph *graph = chain_graph("ccp", "net");
    int tensors[CVD_MAX_VALUES];
    for (int first = 0; first < 3; first++) {
        const cvd_step step = cvd_step_from_layers(graph, (const int[]){0, 1, 2} + first, 3 - first,
                                                   1, CVD_FP32, tensors);
        ck_assert_int_eq(cvd_step_matches(&step, cvd_cuda_offer), first == 1);
    }
    cvd_graph_destroy(graph);
}
END_TEST

enum { LAYERS = 10, FUSED = 7, GROUPS = LAYERS + FUSED };

static unsigned mask_of(const cvd_group *group)
{
    unsigned mask = 0;
    for (int i = 0; i < group->layer_count; i++)
        mask |= 1U << group->layers[i];
    return mask;
}

/* Tries every set of fused groups. */
static double cheapest_cover(const cvd_group *groups, const double *costs)
{
    double best = INFINITY;
    for (unsigned set = 0; set < 1U << FUSED; set++) {
        unsigned covered = 0;
        double cost = 0;
        for (int g = GROUPS - 1; g >= 0; g--) {
            if (g >= LAYERS ? !(set >> (g - LAYERS) & 1) : covered >> g & 1)
                continue;
            cost += covered & mask_of(&groups[g]) ? INFINITY : costs[g];
            covered |= mask_of(&groups[g]);
        }
        best = fmin(best, cost);
    }
    return best;
}

static void draw_groups(uint64_t seed, cvd_group *groups, double *costs)
{
    for (int g = 0; g < GROUPS; g++) {
        groups[g] = (cvd_group){{g < LAYERS ? g : (int)cvd_random_below(&seed, LAYERS - 2)}, 1};
        for (int n = 1; g >= LAYERS && n < CVD_MAX_NODES; n++) {
            const int next = groups[g].layers[n - 1] + 1 + (int)cvd_random_below(&seed, 2);
            if (next >= LAYERS || (n > 1 && cvd_random_below(&seed, 2)))
                break;
            groups[g].layers[groups[g].layer_count++] = next;
        }
        const int64_t cost = cvd_random_below(&seed, 12);
        costs[g] = cost ? (double)(cost * groups[g].layer_count) : INFINITY;
    }
}

START_TEST(the_cover_is_the_cheapest_of_overlapping_groups_with_gaps)
{
    for (int seed = 0; seed < 300; seed++) {
        cvd_group groups[GROUPS];
        double costs[GROUPS], cost = 0;
        draw_groups(seed, groups, costs);
        int chosen[LAYERS], count, previous = -1;
        cvd_error err;
        assert_ok(cvd_cover_choose(LAYERS, groups, costs, GROUPS, chosen, &count, &err), &err);

        unsigned covered = 0;
        for (int i = 0; i < count; i++) {
            const cvd_group *group = &groups[chosen[i]];
            const int last = group->layers[group->layer_count - 1];
            ck_assert_msg(!(covered & mask_of(group)) && last > previous, "seed %d", seed);
            covered |= mask_of(group);
            cost += costs[chosen[i]];
            previous = last;
        }
        ck_assert_msg(count == 0 || covered == (1U << LAYERS) - 1, "seed %d", seed);
        ck_assert_msg((count ? cost : INFINITY) == cheapest_cover(groups, costs), "seed %d", seed);
    }
}
END_TEST

START_TEST(a_tie_goes_to_the_parts)
{
    const cvd_group groups[] = {{{0}, 1}, {{1}, 1}, {{0, 1}, 2}};
    int chosen[2], count;
    cvd_error err;
    assert_ok(cvd_cover_choose(2, groups, (const double[]){1, 2, 3}, 3, chosen, &count, &err),
              &err);
    ck_assert_int_eq(count, 2);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_pool_fuses_with_a_conv_that_only_it_reads, 0, CVD_COUNT(fusions));
    tcase_add_test(tests, a_chain_may_give_away_its_middle_but_not_its_head);
    tcase_add_test(tests, a_chain_waits_for_no_earlier_reader_of_its_middle);
    tcase_add_test(tests, the_cover_is_the_cheapest_of_overlapping_groups_with_gaps);
    tcase_add_test(tests, any_number_of_groups_is_listed_once_with_parts_first);
    tcase_add_test(tests, a_step_matches_a_pattern_only_as_a_whole);
    tcase_add_test(tests, a_tie_goes_to_the_parts);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "cover", add_tests);
}
