/* scatter.h: the kernel of scatter, in passes whose items are as independent as a portable
 * kernel's. A destination is a place that an index can name. Each collects its updates in a linked
 * list, and then every output folds its own list. So the time is linear but for the sorting of
 * duplicates, and the only atomic operation is an exchange of integers, whose order the result does
 * not show. */
#pragma once

#include "backend/portable/indexing/lines.h"

typedef enum {
    CVD_SCATTER_CLEAR, /* an item is a destination */
    CVD_SCATTER_LINK,  /* an index */
    CVD_SCATTER_SORT,  /* a destination; there are no items where order makes no difference */
    CVD_SCATTER_FOLD,  /* an element of the output */
    CVD_SCATTER_PASSES
} cvd_scatter_pass;

enum { CVD_LIST_END = -1 };

/* A list's entries are positions along a line of `count` updates. */
typedef struct {
    int64_t items[CVD_SCATTER_PASSES];
    cvd_scatter_pass pass;
    cvd_flat_tensor data, indices, updates, output;
    int *d_heads; /* [outer][extent][index_inner] */
    int *d_next;  /* [outer][count][index_inner] */
    int64_t extent, count, inner;
    int64_t index_inner; /* 1 if each index moves `inner` updates, and otherwise `inner` */
    cvd_scatter_reduction reduction;
    cvd_activation activation;
} cvd_scatter_args;

size_t cvd_scatter_workspace_bytes(const cvd_step *step);
cvd_portable_bind cvd_scatter_bind;

CVD_EVERYWHERE void cvd_scatter_link(const cvd_scatter_args *a, int64_t item)
{
    const int64_t given = cvd_flat_integer(&a->indices, item);
    if (given < -a->extent || given >= a->extent)
        return;
    const int64_t slice = cvd_quotient(item, a->index_inner), outer = cvd_quotient(slice, a->count);
    const int64_t place = outer * a->extent + (given < 0 ? given + a->extent : given);
    int *head = a->d_heads + (place - slice) * a->index_inner + item;
    const int position = (int)(slice - outer * a->count);
#ifdef __CUDA_ARCH__
    a->d_next[item] = atomicExch(head, position);
#else
    a->d_next[item] = __atomic_exchange_n(head, position, __ATOMIC_RELAXED);
#endif
}

/* Merges two ascending lists, whose links are `stride` apart. */
CVD_EVERYWHERE int cvd_list_merge(int *next, int64_t stride, int left, int right)
{
    int head = CVD_LIST_END, *tail = &head;
    while (left != CVD_LIST_END && right != CVD_LIST_END) {
        const int least = left < right ? left : right;
        right = left < right ? right : left;
        *tail = least;
        tail = next + least * stride;
        left = *tail;
    }
    *tail = left != CVD_LIST_END ? left : right;
    return head;
}

/* A merge sort from the bottom up: runs[k] holds 2^k entries while bit k of `taken` is set. */
CVD_EVERYWHERE void cvd_scatter_sort(const cvd_scatter_args *a, int64_t item)
{
    int rest = a->d_heads[item];
    if (rest == CVD_LIST_END)
        return;
    const int64_t stride = a->index_inner, slice = cvd_quotient(item, stride);
    int *next = a->d_next + (cvd_quotient(slice, a->extent) * a->count - slice) * stride + item;
    int runs[32] = {0}, sorted = CVD_LIST_END;
    unsigned taken = 0;
    for (; rest != CVD_LIST_END; taken++) {
        int run = rest, k = 0;
        rest = next[run * stride];
        next[run * stride] = CVD_LIST_END;
        for (; taken >> k & 1; k++)
            run = cvd_list_merge(next, stride, runs[k], run);
        runs[k] = run;
    }
    for (int k = 0; taken >> k; k++)
        sorted = taken >> k & 1 ? cvd_list_merge(next, stride, runs[k], sorted) : sorted;
    a->d_heads[item] = sorted;
}

CVD_EVERYWHERE float cvd_scatter_floats(cvd_scatter_reduction reduction, float old, float update)
{
    if (reduction == CVD_SCATTER_MAX || reduction == CVD_SCATTER_MIN) {
        const bool better = reduction == CVD_SCATTER_MAX ? update > old : update < old;
        return better || update != update ? update : old;
    }
    return reduction == CVD_SCATTER_MUL ? old * update : old + update;
}

CVD_EVERYWHERE int64_t cvd_scatter_integers(cvd_scatter_reduction reduction, int64_t old,
                                            int64_t update)
{
    if (reduction == CVD_SCATTER_MAX || reduction == CVD_SCATTER_MIN)
        return (update > old) == (reduction == CVD_SCATTER_MAX) ? update : old;
    const uint64_t x = (uint64_t)old, y = (uint64_t)update;
    return (int64_t)(reduction == CVD_SCATTER_MUL ? x * y : x + y);
}

CVD_EVERYWHERE void cvd_scatter_fold(const cvd_scatter_args *a, int64_t item)
{
    const int64_t slice = cvd_quotient(item, a->inner), inner = item - slice * a->inner;
    const int64_t first = cvd_quotient(slice, a->extent) * a->count, stride = a->index_inner;
    const int64_t lane = stride > 1 ? inner : 0, to = cvd_flat_offset(&a->output, item);
    const int *next = a->d_next + first * stride + lane;
    const cvd_flat_tensor *out = &a->output;
    int at = a->d_heads[slice * stride + lane];
    if (at == CVD_LIST_END || a->reduction == CVD_SCATTER_REPLACE) {
        int last = at;
        for (; at != CVD_LIST_END; at = next[at * stride])
            last = at > last ? at : last;
        const cvd_flat_tensor *from = last == CVD_LIST_END ? &a->data : &a->updates;
        const int64_t element = last == CVD_LIST_END ? item : (first + last) * a->inner + inner;
        cvd_move_element(out->d_data, out->type, to, from->d_data, from->type,
                         cvd_flat_offset(from, element), a->activation);
        return;
    }
    const bool integer = out->type == CVD_I64;
    int64_t whole = integer ? cvd_flat_integer(&a->data, item) : 0, divisor = 1;
    float real = integer ? 0 : cvd_flat_float(&a->data, item);
    for (; at != CVD_LIST_END; at = next[at * stride]) {
        const int64_t from = (first + at) * a->inner + inner;
        if (integer)
            whole = cvd_scatter_integers(a->reduction, whole, cvd_flat_integer(&a->updates, from));
        else
            real = cvd_scatter_floats(a->reduction, real, cvd_flat_float(&a->updates, from));
        divisor += a->reduction == CVD_SCATTER_MEAN;
    }
    if (integer)
        cvd_write_integer(out->d_data, out->type, to, whole / divisor - (whole % divisor < 0),
                          a->activation);
    else
        cvd_write_float(out->d_data, out->type, to, real / (float)divisor, a->activation);
}

CVD_EVERYWHERE void cvd_scatter_item(const cvd_scatter_args *a, int64_t item)
{
    if (a->pass == CVD_SCATTER_CLEAR)
        a->d_heads[item] = CVD_LIST_END;
    else if (a->pass == CVD_SCATTER_LINK)
        cvd_scatter_link(a, item);
    else if (a->pass == CVD_SCATTER_SORT)
        cvd_scatter_sort(a, item);
    else
        cvd_scatter_fold(a, item);
}
