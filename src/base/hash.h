/* hash.h: 64-bit FNV-1a. Stored keys depend on it, so it never changes. Not cryptographic. */
#pragma once

#include "base/half.h"

#include <stddef.h>
#include <stdint.h>

#define CVD_HASH_START UINT64_C(0xcbf29ce484222325)

/* Includes the closing NUL, so that ("ab", "c") and ("a", "bc") differ. */
static inline uint64_t cvd_hash_text(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}

static inline uint64_t cvd_hash_number(uint64_t hash, uint64_t number)
{
    for (int shift = 0; shift < 64; shift += 8)
        hash = (hash ^ (number >> shift & 0xff)) * UINT64_C(0x100000001b3);
    return hash;
}

/* Four bytes at a step, for speed. The shift brings each sign and exponent down to the low bits. */
static inline uint64_t cvd_hash_floats(uint64_t hash, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        hash = (hash ^ cvd_float_bits(values[i])) * UINT64_C(0x100000001b3);
        hash ^= hash >> 32;
    }
    return hash;
}
