#include "server/kserve/number.h"

#include "base/arith.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* digits * 10^exponent. digits is meaningless once there are more than MAX_DIGITS of them. */
typedef struct {
    uint64_t digits;
    int digit_count, exponent;
} decimal;

enum { MAX_DIGITS = 19, HUGE_EXPONENT = 9999 };

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Gives how many digits there were. */
static int take_digits(const char **cursor, decimal *number)
{
    const char *at = *cursor;
    uint64_t digits = number->digits;
    int count = number->digit_count;
    for (; is_digit(*at); at++) {
        digits = digits * 10 + (uint64_t)(*at - '0');
        count += count > 0 || *at != '0';
    }
    const int taken = (int)(at - *cursor);
    number->digits = digits;
    number->digit_count = count;
    *cursor = at;
    return taken;
}

static bool take_exponent(const char **cursor, decimal *number)
{
    const char *at = *cursor;
    const bool negative = *at == '-';
    at += *at == '-' || *at == '+';
    if (!is_digit(*at))
        return false;
    int magnitude = 0;
    for (; is_digit(*at); at++)
        magnitude = (int)cvd_min(magnitude * 10 + (*at - '0'), HUGE_EXPONENT);
    number->exponent += negative ? -magnitude : magnitude;
    *cursor = at;
    return true;
}

static bool read_decimal(const char *at, decimal *number)
{
    if ((at[0] == '0' && is_digit(at[1])) || take_digits(&at, number) == 0)
        return false;
    if (*at == '.') {
        at++;
        number->exponent = -take_digits(&at, number);
        if (number->exponent == 0)
            return false;
    }
    if (*at == 'e' || *at == 'E') {
        at++;
        if (!take_exponent(&at, number))
            return false;
    }
    return *at == '\0';
}

/* Several times faster than strtof. The double below is within two units in its last place, so it
 * rounds to the right float unless it lies that near the midpoint of two floats. */
static bool round_quickly(const decimal *number, float *out)
{
    static const double exact_powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                          1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                          1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    enum { DROPPED_BITS = 52 - 23, MARGIN = 4 };
    const size_t power = (size_t)abs(number->exponent);
    if (number->digit_count > MAX_DIGITS || power >= CVD_COUNT(exact_powers))
        return false;
    const double value = number->exponent < 0 ? (double)number->digits / exact_powers[power]
                                              : (double)number->digits * exact_powers[power];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int dropped = (int)(bits & ((1U << DROPPED_BITS) - 1));
    if (value > 1e38 || abs(dropped - (1 << (DROPPED_BITS - 1))) <= MARGIN)
        return false;
    *out = (float)value;
    return true;
}

cvd_number_status cvd_number_parse(const char *word, float *out)
{
    const bool negative = *word == '-';
    const char *unsigned_word = word + negative;
    decimal number = {0};
    float magnitude;
    if (read_decimal(unsigned_word, &number)) {
        if (!round_quickly(&number, &magnitude))
            magnitude = strtof(unsigned_word, NULL);
        if (isinf(magnitude))
            return CVD_NUMBER_TOO_LARGE;
    } else if (strcmp(unsigned_word, "Infinity") == 0) {
        magnitude = INFINITY;
    } else if (strcmp(word, "NaN") == 0) {
        magnitude = NAN;
    } else {
        return CVD_NUMBER_MALFORMED;
    }
    *out = negative ? -magnitude : magnitude;
    return CVD_NUMBER_OK;
}

bool cvd_integer_parse(const char *word, int64_t *out)
{
    const bool negative = *word == '-';
    decimal number = {0};
    if (!read_decimal(word + negative, &number))
        return false;
    /* The significant digits before the point make the value, and all others must be zeros. */
    int places = number.digit_count > 0 ? number.digit_count + number.exponent : 0;
    if (places > MAX_DIGITS)
        return false;
    uint64_t magnitude = 0;
    for (const char *at = word + negative; is_digit(*at) || *at == '.'; at++) {
        if (*at == '.' || (*at == '0' && (magnitude == 0 || places <= 0)))
            continue;
        if (places-- <= 0)
            return false;
        magnitude = magnitude * 10 + (uint64_t)(*at - '0');
    }
    for (; places > 0; places--)
        magnitude *= 10;
    *out = (int64_t)(negative ? 0 - magnitude : magnitude);
    return magnitude <= (uint64_t)INT64_MAX + negative;
}

void cvd_number_append(cvd_text *out, float value)
{
    if (isnan(value))
        cvd_text_printf(out, "NaN");
    else if (isinf(value))
        cvd_text_printf(out, "%sInfinity", value < 0 ? "-" : "");
    else if (value == 0) /* as an integer, -0 would lose its sign */
        cvd_text_printf(out, "%.1f", (double)value);
    else
        cvd_text_printf(out, "%.9g", (double)value);
}

bool cvd_count_parse(const char *text, int64_t *out)
{
    decimal number = {0};
    const int length = take_digits(&text, &number);
    if (length == 0 || length >= MAX_DIGITS || *text != '\0')
        return false;
    *out = (int64_t)number.digits;
    return true;
}
