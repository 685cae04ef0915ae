/* integer.h: the elementwise functions on 64-bit integers, for kernels and for folding constants.
 * Every input has a result: an overflow wraps, and a division by zero gives 0. */
#pragma once

#include "base/everywhere.h"
#include "graph/function.h"

#include <stdint.h>

/* Rounds toward zero and saturates. NaN becomes 0. */
CVD_EVERYWHERE int64_t cvd_truncate(double x)
{
    return x >= 9223372036854775808.0    ? INT64_MAX
           : x <= -9223372036854775808.0 ? INT64_MIN
           : x == x                      ? (int64_t)x
                                         : 0;
}

CVD_EVERYWHERE int64_t cvd_integer_power(int64_t x, int64_t y)
{
    if (y < 0 && x != 1 && x != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)x;
    for (uint64_t bits = y < 0 ? (uint64_t)y & 1 : (uint64_t)y; bits; bits >>= 1, square *= square)
        result *= bits & 1 ? square : 1;
    return (int64_t)result;
}

static inline bool cvd_function_takes_integers(cvd_function_kind kind)
{
    switch (kind) {
    case CVD_FN_COPY:
    case CVD_FN_NEG:
    case CVD_FN_ABS:
    case CVD_FN_SIGN:
    case CVD_FN_CLIP:
    case CVD_FN_WRAP:
        return true;
    default:
        return cvd_function_is_binary(kind);
    }
}

CVD_EVERYWHERE int64_t cvd_integer_value(cvd_function function, int64_t x, int64_t y)
{
    const uint64_t a = (uint64_t)x, b = (uint64_t)y;
    const bool divides = y != 0 && y != -1; /* the least integer over -1 would trap */
    switch (function.kind) {
    case CVD_FN_NEG:
        return (int64_t)(0 - a);
    case CVD_FN_ABS:
        return x < 0 ? (int64_t)(0 - a) : x;
    case CVD_FN_SIGN:
        return (x > 0) - (x < 0);
    case CVD_FN_CLIP:
        x = x < cvd_truncate(function.alpha) ? cvd_truncate(function.alpha) : x;
        return x > cvd_truncate(function.beta) ? cvd_truncate(function.beta) : x;
    case CVD_FN_WRAP: {
        const uint64_t least = (uint64_t)cvd_truncate(function.alpha);
        return (int64_t)(((a - least) & ((uint64_t)cvd_truncate(function.beta) - 1)) + least);
    }
    case CVD_FN_ADD:
        return (int64_t)(a + b);
    case CVD_FN_SUB:
        return (int64_t)(a - b);
    case CVD_FN_MUL:
        return (int64_t)(a * b);
    case CVD_FN_DIV:
        return divides ? x / y : (int64_t)(a * b);
    case CVD_FN_FMOD:
        return divides ? x % y : 0;
    case CVD_FN_MOD:
        x = divides ? x % y : 0;
        return x != 0 && (x < 0) != (y < 0) ? x + y : x;
    case CVD_FN_POW:
        return cvd_integer_power(x, y);
    case CVD_FN_MIN:
        return x < y ? x : y;
    case CVD_FN_MAX:
        return x > y ? x : y;
    case CVD_FN_PRELU:
        return x < 0 ? (int64_t)(a * b) : x;
    case CVD_FN_EQUAL:
        return x == y;
    case CVD_FN_LESS:
        return x < y;
    case CVD_FN_MASK:
        return y != 0 ? x : 0;
    default:
        return x;
    }
}
