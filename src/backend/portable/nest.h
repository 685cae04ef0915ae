/* nest.h: the operators with a loop nest, and concat, on integers or on floats of mixed types. An
 * item is one element of the output. */
#pragma once

#include "backend/formulas.h"
#include "backend/portable/portable.h"

typedef struct {
    cvd_items items;
    cvd_loop_args loops;
    cvd_dtype types[CVD_ACCESSES]; /* weights are CVD_F32 */
    bool integer;                  /* see cvd_node_is_integer */
} cvd_nest_args;

cvd_portable_bind cvd_nest_bind;

CVD_EVERYWHERE float cvd_nest_float(const cvd_nest_args *a, int operand, int64_t at, float absent)
{
    const void *d_data = a->loops.d_operands[operand];
    return d_data ? cvd_read_float(d_data, a->types[operand], at) : absent;
}

CVD_EVERYWHERE int64_t cvd_nest_integer(const cvd_nest_args *a, int operand, int64_t at,
                                        int64_t absent)
{
    const void *d_data = a->loops.d_operands[operand];
    return d_data ? cvd_read_integer(d_data, a->types[operand], at) : absent;
}

CVD_EVERYWHERE void cvd_nest_put_float(const cvd_nest_args *a, int64_t at, float value)
{
    cvd_write_float(a->loops.d_output, a->types[CVD_OUT], at, value, a->loops.activation);
}

CVD_EVERYWHERE void cvd_nest_put_integer(const cvd_nest_args *a, int64_t at, int64_t value)
{
    cvd_write_integer(a->loops.d_output, a->types[CVD_OUT], at, value, a->loops.activation);
}

typedef cvd_nest_args cvd_typed_map_args;
#define cvd_typed_map_bind cvd_nest_bind

CVD_EVERYWHERE void cvd_typed_map_item(const cvd_nest_args *a, int64_t item)
{
    const cvd_offsets at = cvd_coalesced_seek(&a->loops.coalesced, item);
    if (a->integer) {
        const int64_t x = cvd_nest_integer(a, CVD_X, at.of[CVD_X], 0);
        const int64_t y = cvd_nest_integer(a, CVD_Y, at.of[CVD_Y], 0);
        cvd_nest_put_integer(a, at.of[CVD_OUT], cvd_integer_value(a->loops.function, x, y));
        return;
    }
    float x = cvd_nest_float(a, CVD_X, at.of[CVD_X], 0);
    const float y = cvd_nest_float(a, CVD_Y, at.of[CVD_Y], 0);
    cvd_apply(a->loops.function, 1, &x, &y, &x);
    cvd_nest_put_float(a, at.of[CVD_OUT], x);
}

CVD_EVERYWHERE int64_t cvd_fold_integers(const cvd_nest_args *a, cvd_offsets origin)
{
    const cvd_loops *inner = &a->loops.coalesced.inner;
    const cvd_fold fold = a->loops.fold;
    uint64_t sum = 0, product = 1;
    int64_t best = 0, best_term = 0;
    for (int64_t term = 0; term < inner->items; term++) {
        const cvd_offsets at = cvd_loops_seek(inner, term, origin);
        const uint64_t bits = (uint64_t)cvd_nest_integer(a, CVD_X, at.of[CVD_X], 0) *
                              (uint64_t)cvd_nest_integer(a, CVD_Y, at.of[CVD_Y], 1);
        const int64_t x = (int64_t)bits;
        sum += fold == CVD_FOLD_L2 ? bits * bits : bits;
        product *= bits;
        if (term == 0 || (fold == CVD_FOLD_MIN ? x < best : x > best))
            best = x, best_term = term;
    }
    return fold == CVD_FOLD_SUM       ? (int64_t)sum
           : fold == CVD_FOLD_MEAN    ? (int64_t)sum / (inner->items > 0 ? inner->items : 1)
           : fold == CVD_FOLD_L2      ? cvd_truncate(sqrt((double)sum))
           : fold == CVD_FOLD_PRODUCT ? (int64_t)product
           : fold == CVD_FOLD_ARGMAX  ? best_term
                                      : best;
}

typedef cvd_nest_args cvd_typed_reduce_args;
#define cvd_typed_reduce_bind cvd_nest_bind

CVD_EVERYWHERE void cvd_typed_reduce_item(const cvd_nest_args *a, int64_t item)
{
    const int64_t run = 256; /* A long sum keeps its digits if it is taken in runs. */
    const cvd_loops *inner = &a->loops.coalesced.inner;
    const cvd_offsets origin = cvd_coalesced_seek(&a->loops.coalesced, item);
    const cvd_fold fold = a->loops.fold;
    if (a->integer) {
        cvd_nest_put_integer(a, origin.of[CVD_OUT], cvd_fold_integers(a, origin));
        return;
    }
    cvd_partial all = cvd_fold_nothing(fold);
    for (int64_t first = 0; first < inner->items; first += run) {
        cvd_partial part = cvd_fold_nothing(fold);
        for (int64_t term = first; term < first + run && term < inner->items; term++) {
            const cvd_offsets at = cvd_loops_seek(inner, term, origin);
            const float x = cvd_nest_float(a, CVD_X, at.of[CVD_X], 0);
            part = cvd_fold_take(fold, part, x * cvd_nest_float(a, CVD_Y, at.of[CVD_Y], 1), term);
        }
        all = cvd_fold_merge(fold, all, part);
    }
    if (fold == CVD_FOLD_ARGMAX)
        cvd_nest_put_integer(a, origin.of[CVD_OUT], all.index);
    else
        cvd_nest_put_float(a, origin.of[CVD_OUT], cvd_fold_result(fold, all, inner->items));
}

typedef cvd_nest_args cvd_typed_resample_args;
#define cvd_typed_resample_bind cvd_nest_bind

CVD_EVERYWHERE void cvd_typed_resample_item(const cvd_nest_args *a, int64_t item)
{
    const cvd_loop_args *loops = &a->loops;
    const cvd_offsets at = cvd_coalesced_seek(&loops->coalesced, item);
    const float *tap = loops->d_weights + 2 * at.of[CVD_Y] * loops->taps;
    const float fill = loops->d_weights[loops->weight_count - 1];
    const bool largest = loops->fold == CVD_FOLD_MAX;
    float real = cvd_fold_nothing(loops->fold).value;
    int64_t whole = largest ? INT64_MIN : 0;
    for (int t = 0; t < loops->taps; t++, tap += 2) {
        const int64_t from = at.of[CVD_X] + (int64_t)tap[0] * loops->coalesced.tap_stride;
        if (tap[1] == 0)
            continue;
        if (!a->integer) {
            const float x = tap[0] < 0 ? fill : cvd_nest_float(a, CVD_X, from, 0);
            real = cvd_tap_take(loops->fold, real, x, tap[1]);
            continue;
        }
        const int64_t x = tap[0] < 0 ? cvd_truncate(fill) : cvd_nest_integer(a, CVD_X, from, 0);
        const int64_t term = (int64_t)((uint64_t)x * (uint64_t)cvd_truncate(tap[1]));
        whole = !largest       ? (int64_t)((uint64_t)whole + (uint64_t)term)
                : term > whole ? term
                               : whole;
    }
    if (a->integer)
        cvd_nest_put_integer(a, at.of[CVD_OUT], whole);
    else
        cvd_nest_put_float(a, at.of[CVD_OUT], real);
}

typedef cvd_nest_args cvd_gather_args;
#define cvd_gather_bind cvd_nest_bind

CVD_EVERYWHERE void cvd_gather_item(const cvd_nest_args *a, int64_t item)
{
    const cvd_loop_args *loops = &a->loops;
    const cvd_offsets at = cvd_coalesced_seek(&loops->coalesced, item);
    const int64_t given = cvd_nest_integer(a, CVD_Y, at.of[CVD_Y], 0);
    const int64_t index = given < 0 ? given + loops->extent : given;
    if (index < 0 || index >= loops->extent)
        cvd_nest_put_integer(a, at.of[CVD_OUT], 0);
    else
        cvd_move_element(loops->d_output, a->types[CVD_OUT], at.of[CVD_OUT],
                         loops->d_operands[CVD_X], a->types[CVD_X],
                         at.of[CVD_X] + index * loops->coalesced.tap_stride, loops->activation);
}

typedef struct {
    cvd_items items;
    cvd_bound_concat concat;
    cvd_dtype input_types[CVD_MAX_LAYER_INPUTS], output_type;
} cvd_typed_concat_args;

cvd_portable_bind cvd_typed_concat_bind;

CVD_EVERYWHERE void cvd_typed_concat_item(const cvd_typed_concat_args *a, int64_t item)
{
    const cvd_bound_concat *concat = &a->concat;
    const int64_t pixel = item / concat->channels;
    const int channel = (int)(item % concat->channels);
    int64_t from;
    const int input = cvd_concat_source(concat, pixel, channel, &from);
    cvd_move_element(concat->d_output, a->output_type, pixel * concat->pitch + channel,
                     concat->d_inputs[input], a->input_types[input], from, concat->activation);
}
