/* arith.h: integer helpers. Sizes from a file or a request are multiplied with cvd_checked_mul. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CVD_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* False on overflow. */
static inline bool cvd_checked_mul(int64_t a, int64_t b, int64_t *out)
{
    return !__builtin_mul_overflow(a, b, out);
}

static inline int64_t cvd_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t cvd_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t cvd_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static inline int64_t cvd_round_up(int64_t a, int64_t multiple)
{
    return cvd_ceil_div(a, multiple) * multiple;
}
