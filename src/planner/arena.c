/* Plays the steps through against an allocator that only counts. The arena is a chain of spans in
 * address order, so free neighbours merge in constant time. Free spans are also binned by the power
 * of two below their size, newest first, so a search looks at a bounded number of them. */
#include "planner/arena.h"

#include "backend/step.h"
#include "base/arith.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/queue.h>

enum { BIN_COUNT = 64, SPANS_TRIED_PER_BIN = 16 };

typedef struct span {
    TAILQ_ENTRY(span) by_address;
    LIST_ENTRY(span) in_bin;
    size_t offset, bytes;
    bool is_free;
    int freed_at;      /* a larger number is more recent */
    size_t warm_point; /* the middle of the buffer that was freed last within it */
} span;

typedef struct {
    TAILQ_HEAD(span_chain, span) chain;
    LIST_HEAD(, span) bins[BIN_COUNT];
    span *unused; /* each placement takes one at most */
    size_t bytes;
    int frees;
} arena;

typedef struct {
    int last_step, buffer;
} lifetime_end;

static int bin_of(size_t bytes)
{
    return BIN_COUNT - 1 - __builtin_clzll(bytes);
}

static void mark_free(arena *a, span *s)
{
    s->is_free = true;
    LIST_INSERT_HEAD(&a->bins[bin_of(s->bytes)], s, in_bin);
}

static void mark_used(span *s)
{
    s->is_free = false;
    LIST_REMOVE(s, in_bin);
}

static span *newest_that_fits(const arena *a, size_t bytes)
{
    span *newest = NULL;
    for (int bin = bin_of(bytes); bin < BIN_COUNT; bin++) {
        span *s = LIST_FIRST(&a->bins[bin]);
        for (int tried = 0; s && tried < SPANS_TRIED_PER_BIN; tried++, s = LIST_NEXT(s, in_bin))
            if (s->bytes >= bytes && (!newest || s->freed_at > newest->freed_at))
                newest = s;
    }
    return newest;
}

/* Cuts from the end that was used more recently. Cutting from the middle would leave two scraps in
 * place of one. */
static span *cut(arena *a, span *room, size_t bytes)
{
    mark_used(room);
    if (room->bytes == bytes)
        return room;
    span *part = a->unused++;
    *part = (span){.offset = room->offset, .bytes = bytes};
    if (room->warm_point > room->offset + room->bytes / 2) {
        part->offset += room->bytes - bytes;
        TAILQ_INSERT_AFTER(&a->chain, room, part, by_address);
    } else {
        room->offset += bytes;
        TAILQ_INSERT_BEFORE(room, part, by_address);
    }
    room->bytes -= bytes;
    mark_free(a, room);
    return part;
}

static span *take(arena *a, size_t bytes)
{
    span *room = newest_that_fits(a, bytes);
    if (room)
        return cut(a, room, bytes);

    span *top = TAILQ_LAST(&a->chain, span_chain);
    if (top && top->is_free) {
        if (top->bytes >= bytes)
            return cut(a, top, bytes);
        mark_used(top);
    } else {
        top = a->unused++;
        *top = (span){.offset = a->bytes};
        TAILQ_INSERT_TAIL(&a->chain, top, by_address);
    }
    top->bytes = bytes;
    a->bytes = top->offset + bytes;
    return top;
}

static void absorb_if_free(arena *a, span *s, span *neighbour)
{
    if (!neighbour || !neighbour->is_free)
        return;
    mark_used(neighbour);
    TAILQ_REMOVE(&a->chain, neighbour, by_address);
    if (neighbour->offset < s->offset)
        s->offset = neighbour->offset;
    s->bytes += neighbour->bytes;
}

static void give_back(arena *a, span *s)
{
    assert(s);
    s->freed_at = ++a->frees;
    s->warm_point = s->offset + s->bytes / 2;
    absorb_if_free(a, s, TAILQ_PREV(s, span_chain, by_address));
    absorb_if_free(a, s, TAILQ_NEXT(s, by_address));
    mark_free(a, s);
}

static int compare_ends(const void *left, const void *right)
{
    const lifetime_end *a = left, *b = right;
    return a->last_step != b->last_step ? a->last_step - b->last_step : a->buffer - b->buffer;
}

static size_t place_in_order(cvd_buffer *buffers, int count, const lifetime_end *ends, span *spans,
                             span **held)
{
    arena a = {.unused = spans};
    TAILQ_INIT(&a.chain);
    for (int i = 0; i < count; i++) {
        cvd_buffer *buffer = &buffers[i];
        assert(buffer->first_step <= buffer->last_step);
        for (; ends->last_step < buffer->first_step; ends++)
            give_back(&a, held[ends->buffer]);
        const int64_t bytes = cvd_round_up(cvd_max((int64_t)buffer->bytes, 1), CVD_ALIGNMENT);
        held[i] = take(&a, (size_t)bytes);
        buffer->offset_bytes = held[i]->offset;
    }
    return a.bytes;
}

cvd_status cvd_arena_place(cvd_buffer *buffers, int count, size_t *arena_bytes, cvd_error *err)
{
    const size_t room = (size_t)count + 1;
    span *spans = calloc(room, sizeof *spans);
    span **held = calloc(room, sizeof(span *));
    lifetime_end *ends = calloc(room, sizeof *ends);
    cvd_status status = CVD_OK;
    if (spans && held && ends) {
        for (int i = 0; i < count; i++)
            ends[i] = (lifetime_end){buffers[i].last_step, i};
        qsort(ends, (size_t)count, sizeof *ends, compare_ends);
        *arena_bytes = place_in_order(buffers, count, ends, spans, held);
    } else {
        status = cvd_fail(err, CVD_ENOMEM, "plan memory: out of host memory");
    }
    free(spans);
    free(held);
    free(ends);
    return status;
}
