/* suppression.h: the kernel of nms. A team takes one class. It sorts the best of the remaining
 * candidates in shared memory, and goes through them a warp's worth at a time: all lanes compare
 * those with the boxes kept so far and with each other, and then one lane decides among them. */
#pragma once

#include "backend/cooperative/ranking.h"

typedef struct {
    cvd_selection lines;
    cvd_lines boxes, count, limit, iou, least_score;
    bool centres;
    cvd_box *d_kept; /* [lines][capacity] */
} cvd_nms_args;

cvd_portable_bind cvd_nms_bind;
size_t cvd_nms_workspace_bytes(const cvd_step *step);

CVD_EVERYWHERE cvd_box cvd_read_box(const cvd_nms_args *a, int64_t pixel)
{
    cvd_box box;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t at = pixel * a->boxes.pitch + axis;
        const float p = cvd_read_float(a->boxes.d_data, a->boxes.type, at);
        const float q = cvd_read_float(a->boxes.d_data, a->boxes.type, at + 2);
        box.low[axis] = a->centres ? p - q / 2 : p < q ? p : q;
        box.high[axis] = a->centres ? p + q / 2 : p < q ? q : p;
    }
    return box;
}

/* A product that is never fused with a sum, so that a GPU decides as a CPU does. */
CVD_EVERYWHERE float cvd_area(float height, float width)
{
#ifdef __CUDA_ARCH__
    return __fmul_rn(height, width);
#else
    return height * width;
#endif
}

CVD_EVERYWHERE bool cvd_boxes_overlap(cvd_box a, cvd_box b, float threshold)
{
    float sides[2];
    for (int axis = 0; axis < 2; axis++) {
        sides[axis] = (a.high[axis] < b.high[axis] ? a.high[axis] : b.high[axis]) -
                      (a.low[axis] > b.low[axis] ? a.low[axis] : b.low[axis]);
        if (!(sides[axis] > 0))
            return false;
    }
    const float shared = cvd_area(sides[0], sides[1]);
    const float both = cvd_area(a.high[0] - a.low[0], a.high[1] - a.low[1]) +
                       cvd_area(b.high[0] - b.low[0], b.high[1] - b.low[1]);
    return shared > 0 && shared / (both - shared) > threshold;
}

/* Gives a bit for each of these candidates, at most a warp of them, that is not suppressed. */
CVD_EVERYWHERE uint32_t cvd_survivors(cvd_team team, const cvd_box *candidates, int count,
                                      const cvd_box *kept, int kept_count, float threshold)
{
    cvd_team_memory *shared = team.shared;
    CVD_TEAM_FOR (team, i, CVD_WARP)
        shared->suppresses[i] = 0;
    if (team.lane == 0)
        shared->suppressed = 0;
    cvd_team_barrier(team);
    const int across = cvd_fewer(team.lanes, CVD_WARP), down = team.lanes / across;
    for (int i = team.lane % across; i < count; i += across) {
        const cvd_box box = candidates[i];
        int other = team.lane / across;
        while (other < kept_count && !cvd_boxes_overlap(kept[other], box, threshold))
            other += down;
        if (other < kept_count) {
            cvd_team_or(&shared->suppressed, 1U << i);
            continue;
        }
        for (other = team.lane / across; other < i; other += down)
            if (cvd_boxes_overlap(candidates[other], box, threshold))
                cvd_team_or(&shared->suppresses[other], 1U << i);
    }
    cvd_team_barrier(team);
    if (team.lane == 0) {
        uint32_t stay = ~shared->suppressed & UINT32_MAX >> (CVD_WARP - count);
        for (int i = 0; i < CVD_WARP; i++)
            stay &= ~(shared->suppresses[i] * (stay >> i & 1));
        shared->stay = stay;
    }
    cvd_team_barrier(team);
    return shared->stay;
}

CVD_EVERYWHERE int cvd_count_bits(uint32_t bits)
{
#ifdef __CUDA_ARCH__
    return __popc(bits);
#else
    return __builtin_popcount(bits);
#endif
}

CVD_EVERYWHERE cvd_field cvd_nms_candidates(const cvd_nms_args *a, int64_t line)
{
    const cvd_lines *scores = &a->lines.x;
    const int count = cvd_count_setting(&a->lines, &a->count, line, scores->length);
    cvd_field field = {scores->d_data, scores->type, line * scores->pitch, count, false,
                       {0, 0},         UINT64_MAX};
    if (a->least_score.d_data) { /* NaN, whose key is 0 here, is above no threshold. */
        const uint32_t key = ~cvd_float_key(cvd_setting(&a->lines, &a->least_score, line));
        field.first.key = 1;
        field.last_key = key > 0 ? key - 1 : 0;
    }
    return field;
}

CVD_EVERYWHERE void cvd_nms_line(const cvd_nms_args *a, cvd_team team, int64_t line)
{
    cvd_team_memory *shared = team.shared;
    const cvd_lines *scores = &a->lines.x, *indices = &a->lines.outputs[0];
    const int64_t set = line / (scores->count / (a->boxes.count / scores->length));
    const int limit = cvd_count_setting(&a->lines, &a->limit, line, indices->length);
    const float threshold = cvd_setting(&a->lines, &a->iou, line);
    const int wanted = CVD_SHARED_ENTRIES / 2;
    cvd_field field = cvd_nms_candidates(a, line);
    cvd_box *d_kept = a->d_kept + line * indices->length;
    int kept = 0;
    for (int found = wanted; found >= wanted && kept < limit;) {
        found = cvd_select_best(team, &field, wanted, CVD_SHARED_ENTRIES, shared->entries);
        if (found == 0)
            break;
        cvd_sort_entries(team, shared->entries, shared->spare, found);
        field.first = shared->entries[found - 1];
        field.first.index++;
        CVD_TEAM_FOR (team, i, found)
            shared->boxes[i] = cvd_read_box(a, set * scores->length + shared->entries[i].index);
        for (int first = 0; first < found && kept < limit; first += CVD_WARP) {
            const int count = cvd_fewer(CVD_WARP, found - first);
            const uint32_t stay =
                cvd_survivors(team, shared->boxes + first, count, d_kept, kept, threshold);
            CVD_TEAM_FOR (team, i, count) {
                const int place = kept + cvd_count_bits(stay & ((1U << i) - 1));
                if (stay >> i & 1 && place < limit) {
                    d_kept[place] = shared->boxes[first + i];
                    cvd_put_index(indices, line, place, shared->entries[first + i].index);
                }
            }
            kept = cvd_fewer(kept + cvd_count_bits(stay), limit);
        }
    }
    CVD_TEAM_FOR (team, i, indices->length - kept)
        cvd_put_index(indices, line, kept + i, 0);
    if (team.lane == 0)
        cvd_put_index(&a->lines.outputs[1], line, 0, kept);
}
