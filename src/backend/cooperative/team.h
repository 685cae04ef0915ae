/* team.h: kernels that are written once, in C, and in which a team of threads shares each line of
 * a tensor. On a GPU the team is a block. A CPU has teams of one, and its tests make larger ones.
 *
 * A kernel NAME has a row in table.h, and a header, listed in kernels.h, with four things:
 *
 *     cvd_NAME_args            its arguments, which start with a cvd_selection called `lines`
 *     cvd_NAME_bind            a cvd_portable_bind that fills them
 *     cvd_NAME_workspace_bytes what it needs for a step
 *     cvd_NAME_line            CVD_EVERYWHERE void (const cvd_NAME_args *, cvd_team, int64_t line)
 *
 * Every lane of a team must reach each barrier and each scan. */
#pragma once

#include "backend/portable/portable.h"

enum {
    CVD_WARP = 32,
    CVD_MOST_LANES = 1024,
    CVD_RADIX = 256,
    CVD_SHARED_ENTRIES = 1024 /* can be sorted without leaving shared memory */
};

/* An element's place in an order: lower keys come first, and then lower indices. */
typedef struct __attribute__((aligned(16))) {
    uint64_t key;
    uint32_t index;
} cvd_contender;

typedef struct __attribute__((aligned(16))) {
    float low[2], high[2];
} cvd_box;

/* Shared memory. */
typedef struct {
    cvd_contender entries[CVD_SHARED_ENTRIES];
    union {
        cvd_contender spare[CVD_SHARED_ENTRIES]; /* for sorting them */
        cvd_box boxes[CVD_SHARED_ENTRIES];       /* of the sorted entries */
    };
    uint32_t histogram[CVD_RADIX], sums[CVD_WARP];
    uint32_t digit, before, within, taken;           /* of a radix select */
    uint32_t suppressed, suppresses[CVD_WARP], stay; /* a bit for each of a warp of boxes */
} cvd_team_memory;

typedef struct {
    int lane, lanes; /* a power of two: whole warps on a GPU, and at most a warp elsewhere */
    cvd_team_memory *shared;
    void (*barrier)(void); /* for several lanes on a CPU */
} cvd_team;

/* NOLINTBEGIN(bugprone-macro-parentheses): the index is declared */
#define CVD_TEAM_FOR(team, index, count)                                                           \
    for (int index = (team).lane; (index) < (count); (index) += (team).lanes)
/* NOLINTEND(bugprone-macro-parentheses) */

CVD_EVERYWHERE int cvd_fewer(int a, int b)
{
    return a < b ? a : b;
}

CVD_EVERYWHERE void cvd_team_barrier(cvd_team team)
{
#ifdef __CUDA_ARCH__
    __syncthreads();
#else
    if (team.barrier)
        team.barrier();
#endif
}

/* Atomic. Gives the value before. */
CVD_EVERYWHERE uint32_t cvd_team_add(cvd_team team, uint32_t *to, uint32_t amount)
{
#ifdef __CUDA_ARCH__
    return atomicAdd(to, amount);
#else
    return team.lanes > 1 ? __atomic_fetch_add(to, amount, __ATOMIC_RELAXED)
                          : (*to += amount) - amount;
#endif
}

CVD_EVERYWHERE void cvd_team_or(uint32_t *to, uint32_t bits)
{
#ifdef __CUDA_ARCH__
    atomicOr(to, bits);
#else
    __atomic_fetch_or(to, bits, __ATOMIC_RELAXED);
#endif
}

/* The sum of the values of the lanes before this one. *total receives that of all lanes. */
CVD_EVERYWHERE uint32_t cvd_team_scan(cvd_team team, uint32_t value, uint32_t *total)
{
    uint32_t *sums = team.shared->sums, before = 0;
#ifdef __CUDA_ARCH__
    const int warp = team.lane / CVD_WARP, place = team.lane % CVD_WARP;
    uint32_t running = value;
    for (int distance = 1; distance < CVD_WARP; distance *= 2) {
        const uint32_t lower = __shfl_up_sync(~0U, running, distance);
        running += place >= distance ? lower : 0;
    }
    if (place == CVD_WARP - 1)
        sums[warp] = running;
    __syncthreads();
    uint32_t all = place < team.lanes / CVD_WARP ? sums[place] : 0;
    before = place < warp ? all : 0;
    for (int distance = 1; distance < CVD_WARP; distance *= 2) {
        all += __shfl_xor_sync(~0U, all, distance);
        before += __shfl_xor_sync(~0U, before, distance);
    }
    before += running - value;
    *total = all;
#else
    sums[team.lane] = value;
    cvd_team_barrier(team);
    *total = 0;
    for (int lane = 0; lane < team.lanes; lane++) {
        before += lane < team.lane ? sums[lane] : 0;
        *total += sums[lane];
    }
#endif
    cvd_team_barrier(team);
    return before;
}

/* A tensor as lines. See graph/ops/selection/lines.h. */
typedef struct {
    void *d_data; /* NULL for an input that is absent */
    cvd_dtype type;
    int length, pitch;
    int64_t count;
} cvd_lines;

/* What every such kernel has: lines to select from, and two outputs with a line for each. */
typedef struct {
    cvd_lines x, outputs[2];
    cvd_activation activation;
} cvd_selection;

CVD_EVERYWHERE int64_t cvd_setting_at(const cvd_selection *s, const cvd_lines *setting,
                                      int64_t line)
{
    return line / (s->x.count / setting->count) * setting->pitch;
}

CVD_EVERYWHERE float cvd_setting(const cvd_selection *s, const cvd_lines *setting, int64_t line)
{
    return cvd_read_float(setting->d_data, setting->type, cvd_setting_at(s, setting, line));
}

/* From 0 to `most`, which also stands in for an absent one. */
CVD_EVERYWHERE int cvd_count_setting(const cvd_selection *s, const cvd_lines *setting, int64_t line,
                                     int most)
{
    if (!setting->d_data)
        return most;
    const int64_t count =
        cvd_read_integer(setting->d_data, setting->type, cvd_setting_at(s, setting, line));
    return count < 0 ? 0 : count > most ? most : (int)count;
}

CVD_EVERYWHERE void cvd_put_index(const cvd_lines *output, int64_t line, int place, int64_t index)
{
    cvd_write_integer(output->d_data, output->type, line * output->pitch + place, index,
                      CVD_ACTIVATION_NONE);
}
