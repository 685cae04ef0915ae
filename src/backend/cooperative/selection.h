/* selection.h: the kernels of top_k and nonzero. */
#pragma once

#include "backend/cooperative/ranking.h"

typedef struct {
    cvd_selection lines;
    cvd_lines count;
    bool smallest;
    int room;                   /* how many entries of a line may be sorted */
    cvd_contender *d_workspace; /* [lines][2][room], if they do not fit in shared memory */
} cvd_top_k_args;

cvd_portable_bind cvd_top_k_bind;
size_t cvd_top_k_workspace_bytes(const cvd_step *step);

CVD_EVERYWHERE void cvd_top_k_line(const cvd_top_k_args *a, cvd_team team, int64_t line)
{
    const cvd_lines *x = &a->lines.x, *values = &a->lines.outputs[0];
    const int count = cvd_count_setting(&a->lines, &a->count, line, x->length);
    const cvd_field field = {x->d_data,   x->type, line * x->pitch, count,
                             a->smallest, {0, 0},  UINT64_MAX};
    cvd_contender *best =
        a->d_workspace ? a->d_workspace + 2 * line * a->room : team.shared->entries;
    const int found = cvd_select_best(team, &field, values->length, a->room, best);
    cvd_sort_entries(team, best, a->d_workspace ? best + a->room : team.shared->spare, found);
    CVD_TEAM_FOR (team, i, values->length) {
        const int64_t to = line * values->pitch + i;
        if (i < found)
            cvd_move_element(values->d_data, values->type, to, x->d_data, x->type,
                             field.start + best[i].index, a->lines.activation);
        else
            cvd_put_index(values, line, i, 0);
        cvd_put_index(&a->lines.outputs[1], line, i, i < found ? best[i].index : 0);
    }
}

typedef struct {
    cvd_selection lines;
} cvd_nonzero_args;

cvd_portable_bind cvd_nonzero_bind;
size_t cvd_nonzero_workspace_bytes(const cvd_step *step);

CVD_EVERYWHERE void cvd_nonzero_line(const cvd_nonzero_args *a, cvd_team team, int64_t line)
{
    const int each = 16; /* A lane takes this many neighbours for each scan. */
    const cvd_lines *x = &a->lines.x, *indices = &a->lines.outputs[0];
    int found = 0;
    for (int round = 0; round < x->length; round += each * team.lanes) {
        const int first = round + each * team.lane;
        uint32_t marks = 0, own = 0, total;
        for (int i = 0; i < each; i++) {
            const bool marked =
                first + i < x->length &&
                cvd_read_float(x->d_data, x->type, line * x->pitch + first + i) != 0;
            marks |= (uint32_t)marked << i;
            own += marked;
        }
        int place = found + (int)cvd_team_scan(team, own, &total);
        for (int i = 0; marks >> i && place < indices->length; i++)
            if (marks >> i & 1)
                cvd_put_index(indices, line, place++, first + i);
        found += (int)total;
    }
    CVD_TEAM_FOR (team, i, indices->length - found)
        cvd_put_index(indices, line, found + i, 0);
    if (team.lane == 0)
        cvd_put_index(&a->lines.outputs[1], line, 0, found);
}
