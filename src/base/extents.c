#include "base/extents.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

bool cvd_extents_init(cvd_extents *extents, size_t bytes)
{
    *extents = (cvd_extents){.gaps = malloc(FIRST_CAPACITY * sizeof(cvd_extent)),
                             .capacity = FIRST_CAPACITY,
                             .total_bytes = bytes,
                             .free_bytes = bytes};
    if (extents->gaps)
        extents->gaps[extents->gap_count++] = (cvd_extent){0, bytes};
    return extents->gaps;
}

void cvd_extents_free(cvd_extents *extents)
{
    free(extents->gaps);
    *extents = (cvd_extents){0};
}

/* There is at most one gap more than there are parts taken, so giving back never needs memory. */
static bool make_room(cvd_extents *extents)
{
    if (extents->taken_count + 2 <= extents->capacity)
        return true;
    cvd_extent *gaps = reallocarray(extents->gaps, 2 * extents->capacity, sizeof *gaps);
    if (gaps) {
        extents->gaps = gaps;
        extents->capacity *= 2;
    }
    return gaps;
}

static void remove_gap(cvd_extents *extents, size_t index)
{
    cvd_extent *gap = &extents->gaps[index];
    memmove(gap, gap + 1, (--extents->gap_count - index) * sizeof *gap);
}

bool cvd_extents_take(cvd_extents *extents, size_t bytes, cvd_extent *out)
{
    assert(bytes > 0);
    size_t index = 0;
    while (index < extents->gap_count && extents->gaps[index].bytes < bytes)
        index++;
    if (index == extents->gap_count || !make_room(extents))
        return false;
    cvd_extent *gap = &extents->gaps[index];
    *out = (cvd_extent){gap->offset, bytes};
    *gap = (cvd_extent){gap->offset + bytes, gap->bytes - bytes};
    if (gap->bytes == 0)
        remove_gap(extents, index);
    extents->taken_count++;
    extents->free_bytes -= bytes;
    return true;
}

void cvd_extents_give_back(cvd_extents *extents, cvd_extent extent)
{
    extents->taken_count--;
    extents->free_bytes += extent.bytes;
    cvd_extent *gaps = extents->gaps;
    size_t next = 0;
    while (next < extents->gap_count && gaps[next].offset < extent.offset)
        next++;
    if (next < extents->gap_count && gaps[next].offset == extent.offset + extent.bytes) {
        extent.bytes += gaps[next].bytes;
        remove_gap(extents, next);
    }
    if (next > 0 && gaps[next - 1].offset + gaps[next - 1].bytes == extent.offset) {
        gaps[next - 1].bytes += extent.bytes;
        return;
    }
    memmove(&gaps[next + 1], &gaps[next], (extents->gap_count++ - next) * sizeof *gaps);
    gaps[next] = extent;
}
