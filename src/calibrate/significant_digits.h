/* significant_digits.h: scales are rounded to a few digits before their error is measured, so the
 * scales file is small and holds exactly the values that were assessed. */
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
