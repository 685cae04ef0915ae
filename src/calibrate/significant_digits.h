/* significant_digits.h: a number is cut short before it is judged, so the file is both small and
 * exact. */
#pragma once

#include <math.h>

/* To that many significant decimal digits. */
static inline float cvd_round_to_digits(double value, int digits)
{
    if (value == 0)
        return 0;
    const double unit = pow(10, floor(log10(fabs(value))) + 1 - digits);
    return (float)(round(value / unit) * unit);
}
