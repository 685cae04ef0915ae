#include "backend/scan.h"

#include <math.h>

typedef uint64_t words __attribute__((vector_size(16), aligned(1), may_alias));

enum { BLOCK_BYTES = 256, PREFETCH_BYTES = 2048 };

/* Only an exponent of all ones carries into the sign bit when 1 is added to it, which tests many
 * elements of any type at once. */
static bool block_is_finite(const words *block, cvd_dtype type)
{
    const uint64_t exponents = type == CVD_F16    ? 0x7c007c007c007c00
                               : type == CVD_BF16 ? 0x7f807f807f807f80
                               : type == CVD_F8   ? 0x7f7f7f7f7f7f7f7f /* and all of the fraction */
                                                  : 0x7f8000007f800000;
    const uint64_t ones = exponents & ~(exponents << 1), signs = exponents + ones;
    words carries = {0};
#pragma GCC unroll 16
    for (size_t i = 0; i < BLOCK_BYTES / sizeof *block; i++)
        carries |= (block[i] & exponents) + ones;
    return ((carries[0] | carries[1]) & signs) == 0;
}

size_t cvd_scan_non_finite(const void *elements, cvd_dtype type, size_t count)
{
    if (type == CVD_I8 || type == CVD_U8 || type == CVD_I64)
        return count;
    const size_t block_elements = BLOCK_BYTES / cvd_dtype_bytes(type);
    const char *block = elements;
    size_t index = 0;
    for (; index + block_elements <= count; index += block_elements, block += BLOCK_BYTES) {
        __builtin_prefetch(block + PREFETCH_BYTES); /* hardware prefetchers stop at each page */
        if (!block_is_finite((const words *)block, type))
            break;
    }
    while (index < count && isfinite(cvd_element_at(elements, type, index)))
        index++;
    return index;
}

bool cvd_scan_is_filled(const void *memory, unsigned char byte, size_t bytes)
{
    const unsigned char *first = memory;
    return bytes == 0 || (*first == byte && memcmp(first, first + 1, bytes - 1) == 0);
}
