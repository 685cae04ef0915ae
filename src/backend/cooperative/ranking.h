/* ranking.h: finds the best elements of a line by a radix select, and puts them in order by a merge
 * sort. No two entries are equal, so the result does not depend on the order in which lanes run. */
#pragma once

#include "backend/cooperative/team.h"

#include <string.h>

/* The elements of a line that take part. */
typedef struct {
    const void *d_data;
    cvd_dtype type;
    int64_t start;
    int count;
    bool ascending;
    cvd_contender first; /* entries before this one are left out */
    uint64_t last_key;   /* and so are those with a higher key */
} cvd_field;

/* Ascending with the number. Both zeros are one key, and NaN has the highest. */
CVD_EVERYWHERE uint32_t cvd_float_key(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    const uint32_t sign = 1U << 31, size = bits & ~sign;
    return size > 0x7f800000 ? UINT32_MAX : bits & sign ? sign - size : sign + size;
}

CVD_EVERYWHERE bool cvd_precedes(cvd_contender a, cvd_contender b)
{
    return a.key < b.key || (a.key == b.key && a.index < b.index);
}

/* Whether the element takes part. The key of a float has 32 bits. */
CVD_EVERYWHERE bool cvd_field_entry(const cvd_field *field, int index, cvd_contender *entry)
{
    const int64_t at = field->start + index;
    if (field->type == CVD_I64) {
        const uint64_t key = ((const uint64_t *)field->d_data)[at] ^ (uint64_t)1 << 63;
        entry->key = field->ascending ? key : ~key;
    } else {
        const uint32_t key = cvd_float_key(cvd_read_float(field->d_data, field->type, at));
        entry->key = field->ascending ? key : ~key;
    }
    entry->index = (uint32_t)index;
    return entry->key <= field->last_key && !cvd_precedes(*entry, field->first);
}

/* An entry is a number of twelve digits, of which the index has the last four. */
enum { CVD_KEY_DIGITS = 8, CVD_ENTRY_DIGITS = 12 };

CVD_EVERYWHERE uint32_t cvd_entry_digit(cvd_contender entry, int place)
{
    return (place < CVD_KEY_DIGITS ? entry.key >> 8 * (CVD_KEY_DIGITS - 1 - place)
                                   : entry.index >> 8 * (CVD_ENTRY_DIGITS - 1 - place)) %
           CVD_RADIX;
}

/* For a digit that is 0. */
CVD_EVERYWHERE cvd_contender cvd_entry_with_digit(cvd_contender entry, int place, uint32_t digit)
{
    if (place < CVD_KEY_DIGITS)
        entry.key |= (uint64_t)digit << 8 * (CVD_KEY_DIGITS - 1 - place);
    else
        entry.index |= digit << 8 * (CVD_ENTRY_DIGITS - 1 - place);
    return entry;
}

CVD_EVERYWHERE cvd_contender cvd_entry_masked(cvd_contender entry, cvd_contender mask)
{
    entry.key &= mask.key;
    entry.index &= mask.index;
    return entry;
}

/* Finds the digit of the histogram's `wanted`th entry, counting from 1, and how many entries come
 * before that digit and have it. Gives the number of all entries; if that is less than `wanted`,
 * nothing is found. */
CVD_EVERYWHERE uint32_t cvd_find_digit(cvd_team team, uint32_t wanted)
{
    cvd_team_memory *shared = team.shared;
    const int each = (CVD_RADIX + team.lanes - 1) / team.lanes, first = team.lane * each;
    const int end = cvd_fewer(first + each, CVD_RADIX);
    uint32_t own = 0, total;
    for (int digit = first; digit < end; digit++)
        own += shared->histogram[digit];
    uint32_t before = cvd_team_scan(team, own, &total);
    for (int digit = first; digit < end; digit++) {
        const uint32_t within = shared->histogram[digit];
        if (before < wanted && wanted <= before + within)
            shared->digit = (uint32_t)digit, shared->before = before, shared->within = within;
        before += within;
    }
    cvd_team_barrier(team);
    return total;
}

/* Writes the best entries in any order, and gives their number. That is at most `room`, and at
 * least `wanted` unless the field has fewer. 0 < wanted <= room. */
CVD_EVERYWHERE int cvd_select_best(cvd_team team, const cvd_field *field, int wanted, int room,
                                   cvd_contender *to)
{
    cvd_team_memory *shared = team.shared;
    cvd_contender prefix = {0, 0}, mask = {0, 0}, entry;
    uint32_t certain = 0, undecided = (uint32_t)field->count;
    for (int place = field->type == CVD_I64 ? 0 : CVD_KEY_DIGITS / 2;
         place < CVD_ENTRY_DIGITS && certain + undecided > (uint32_t)room; place++) {
        CVD_TEAM_FOR (team, digit, CVD_RADIX)
            shared->histogram[digit] = 0;
        cvd_team_barrier(team);
        CVD_TEAM_FOR (team, i, field->count)
            if (cvd_field_entry(field, i, &entry) && (entry.key & mask.key) == prefix.key &&
                (entry.index & mask.index) == prefix.index)
                cvd_team_add(team, &shared->histogram[cvd_entry_digit(entry, place)], 1);
        cvd_team_barrier(team);
        if (certain + cvd_find_digit(team, (uint32_t)wanted - certain) <= (uint32_t)room)
            break;
        certain += shared->before;
        undecided = shared->within;
        prefix = cvd_entry_with_digit(prefix, place, shared->digit);
        mask = cvd_entry_with_digit(mask, place, CVD_RADIX - 1);
    }
    if (team.lane == 0)
        shared->taken = 0;
    cvd_team_barrier(team);
    CVD_TEAM_FOR (team, i, field->count)
        if (cvd_field_entry(field, i, &entry) &&
            !cvd_precedes(prefix, cvd_entry_masked(entry, mask)))
            to[cvd_team_add(team, &shared->taken, 1)] = entry;
    cvd_team_barrier(team);
    const int taken = (int)shared->taken;
    cvd_team_barrier(team);
    return taken;
}

/* Writes the places from `first` up to `end` of the merge of two sorted runs. A binary search finds
 * where those start in each run, so that lanes can share one merge. */
CVD_EVERYWHERE void cvd_merge_part(const cvd_contender *a, int a_count, const cvd_contender *b,
                                   int b_count, int first, int end, cvd_contender *to)
{
    int i = first > b_count ? first - b_count : 0;
    for (int most = cvd_fewer(first, a_count); i < most;) {
        const int middle = (i + most) / 2;
        if (cvd_precedes(a[middle], b[first - 1 - middle]))
            i = middle + 1;
        else
            most = middle;
    }
    for (int place = first, j = first - i; place < end; place++)
        to[place] = j == b_count || (i < a_count && cvd_precedes(a[i], b[j])) ? a[i++] : b[j++];
}

/* It starts and ends with all lanes seeing the same entries. */
CVD_EVERYWHERE void cvd_sort_entries(cvd_team team, cvd_contender *entries, cvd_contender *spare,
                                     int count)
{
    const int each = (count + team.lanes - 1) / team.lanes;
    const int first = cvd_fewer(team.lane * each, count), end = cvd_fewer(first + each, count);
    cvd_contender *from = entries, *to = spare;
    for (int run = 1; run < count; run *= 2) {
        for (int place = first; place < end;) {
            const int start = place & ~(2 * run - 1), length = cvd_fewer(2 * run, count - start);
            const int left = cvd_fewer(run, length), stop = cvd_fewer(end, start + length);
            cvd_merge_part(from + start, left, from + start + left, length - left, place - start,
                           stop - start, to + start);
            place = stop;
        }
        cvd_team_barrier(team);
        cvd_contender *const merged = to;
        to = from;
        from = merged;
    }
    CVD_TEAM_FOR (team, i, from == entries ? 0 : count)
        entries[i] = from[i];
    cvd_team_barrier(team);
}
