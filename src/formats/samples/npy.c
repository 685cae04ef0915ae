#include "formats/samples/npy.h"

#include "base/arith.h"
#include "base/half.h"
#include "graph/integer.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAGIC_BYTES = 6, NEWEST_VERSION = 3, MOST_HEADER_BYTES = 10000 /* NumPy's own limit */ };

static cvd_status bad_key(const char *key, cvd_error *err)
{
    return cvd_fail(err, CVD_EINVAL, "the .npy header has no valid '%s'", key);
}

static const char *skip_spaces(const char *at)
{
    return at + strspn(at, " \t");
}

/* The header is a Python dict. Gives where a key's value starts, or "" if it has none. */
static const char *find_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at)
        return "";
    at += strlen(key);
    at += strspn(at, "'\" ");
    return *at == ':' ? skip_spaces(at + 1) : "";
}

static cvd_status parse_type(cvd_npy *out, const char *at, cvd_error *err)
{
    static const char *const types[] = {"f2", "f4", "f8", "u1", "u2", "u4",
                                        "u8", "i1", "i2", "i4", "i8", "b1"};
    if (*at == '[')
        return cvd_fail(err, CVD_EINVAL, "the array holds records, expected plain numbers");
    const char quote = *at;
    if (quote != '\'' && quote != '"')
        return bad_key("descr", err);
    const char *name = at + 1, *type = name + (*name && strchr("<>|=", *name));
    for (size_t i = 0; i < CVD_COUNT(types); i++) {
        if (strncmp(type, types[i], 2) == 0 && type[2] == quote) {
            out->kind = type[0];
            out->element_bytes = type[1] - '0';
            out->big_endian = *name == '>';
            return CVD_OK;
        }
    }
    return cvd_fail(err, CVD_EINVAL,
                    "the array's dtype is '%.*s', expected a float, an integer or a bool",
                    (int)cvd_min((int64_t)strcspn(name, "'\""), 20), name);
}

static cvd_status parse_shape(cvd_shape *out, const char *at, cvd_error *err)
{
    if (*at != '(')
        return bad_key("shape", err);
    for (at = skip_spaces(at + 1); isdigit((unsigned char)*at);) {
        if (out->rank == CVD_MAX_RANK)
            return cvd_fail(err, CVD_EINVAL, "the array has over %d axes", CVD_MAX_RANK);
        char *end;
        out->dims[out->rank++] = strtoll(at, &end, 10); /* saturates; checked against the data */
        at = skip_spaces(end + (*end == 'L'));          /* Python 2's long */
        if (*at != ',')
            break;
        at = skip_spaces(at + 1);
    }
    return *at == ')' ? CVD_OK : bad_key("shape", err);
}

static cvd_status parse_header(cvd_npy *out, const char *header, size_t data_bytes, cvd_error *err)
{
    CVD_TRY(parse_type(out, find_value(header, "descr"), err));
    CVD_TRY(parse_shape(&out->shape, find_value(header, "shape"), err));
    const char *order = find_value(header, "fortran_order");
    const bool by_column = strncmp(order, "True", 4) == 0;
    if (!by_column && strncmp(order, "False", 5) != 0)
        return bad_key("fortran_order", err);

    int64_t elements = 1, wanted_bytes = 0;
    for (int i = 0; i < out->shape.rank; i++) {
        const int axis = by_column ? i : out->shape.rank - 1 - i;
        out->strides[axis] = elements;
        if (!cvd_checked_mul(elements, out->shape.dims[axis], &elements))
            elements = INT64_MAX;
    }
    if (!cvd_checked_mul(elements, out->element_bytes, &wanted_bytes) ||
        (size_t)wanted_bytes > data_bytes)
        return cvd_fail(err, CVD_EINVAL,
                        "the .npy file is cut off: %zu bytes of data are too few for shape %s",
                        data_bytes, cvd_shape_format(&out->shape).text);
    if ((size_t)wanted_bytes < data_bytes)
        return cvd_fail(err, CVD_EINVAL,
                        "the .npy file has %zu bytes of data, expected %" PRId64 " for shape %s",
                        data_bytes, wanted_bytes, cvd_shape_format(&out->shape).text);
    return CVD_OK;
}

static uint64_t read_unsigned(const uint8_t *bytes, int count, bool big_endian)
{
    uint64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[big_endian ? i : count - 1 - i];
    return value;
}

cvd_status cvd_npy_parse(cvd_npy *out, const uint8_t *bytes, size_t length, cvd_error *err)
{
    enum { LENGTH_OFFSET = MAGIC_BYTES + 2 };
    *out = (cvd_npy){0};
    if (length < LENGTH_OFFSET + sizeof(uint32_t))
        return cvd_fail(err, CVD_EINVAL, "the .npy file is cut off before its header");
    const int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > NEWEST_VERSION)
        return cvd_fail(err, CVD_EINVAL, "the .npy file has version %d, expected 1 to %d", version,
                        NEWEST_VERSION);
    const int length_bytes = version == 1 ? 2 : 4;
    const size_t start = LENGTH_OFFSET + (size_t)length_bytes;
    const size_t header_bytes = read_unsigned(bytes + LENGTH_OFFSET, length_bytes, false);
    if (header_bytes > MOST_HEADER_BYTES)
        return cvd_fail(err, CVD_EINVAL, "the .npy header has %zu bytes, over the limit of %d",
                        header_bytes, MOST_HEADER_BYTES);
    if (header_bytes > length - start)
        return cvd_fail(err, CVD_EINVAL, "the .npy file is cut off inside its header");
    char header[MOST_HEADER_BYTES + 1];
    memcpy(header, bytes + start, header_bytes);
    header[header_bytes] = '\0';
    out->data = bytes + start + header_bytes;
    return parse_header(out, header, length - start - header_bytes, err);
}

double cvd_npy_element(const cvd_npy *array, int64_t offset)
{
    const int width = array->element_bytes;
    const uint64_t bits = read_unsigned(array->data + offset * width, width, array->big_endian);
    if (array->kind == 'i') {
        const uint64_t sign = UINT64_C(1) << (8 * width - 1);
        return (double)(int64_t)((bits ^ sign) - sign);
    }
    if (array->kind != 'f')
        return (double)bits;
    if (width == sizeof(cvd_half))
        return cvd_half_to_float((cvd_half)bits);
    if (width == sizeof(float))
        return cvd_float_from_bits((uint32_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

bool cvd_npy_integer(const cvd_npy *array, int64_t offset, int64_t *out)
{
    if (array->kind != 'f' && array->element_bytes == sizeof *out) {
        *out = (int64_t)read_unsigned(array->data + offset * array->element_bytes, sizeof *out,
                                      array->big_endian);
        return array->kind == 'i' || *out >= 0;
    }
    const double value = cvd_npy_element(array, offset);
    *out = cvd_truncate(value);
    return (double)*out == value && value < 0x1p63;
}

static char kind_of(cvd_type type)
{
    if (type == CVD_TYPE_BOOL)
        return 'b';
    return "fiu"[!cvd_type_is_integer(type) ? 0 : cvd_type_of(type)->least < 0 ? 1 : 2];
}

cvd_status cvd_npy_write(const char *path, const cvd_shape *shape, cvd_type type,
                         const void *values, cvd_error *err)
{
    enum { START = MAGIC_BYTES + 4, DATA_OFFSET = 256 /* aligned, and past any shape's text */ };
    char header[DATA_OFFSET] = "\x93NUMPY\1";
    header[START - 2] = (char)(DATA_OFFSET - START);
    int at = START + snprintf(header + START, DATA_OFFSET - START,
                              "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (",
                              kind_of(type), cvd_type_bytes(type));
    for (int axis = 0; axis < shape->rank; axis++)
        at += snprintf(header + at, (size_t)(DATA_OFFSET - at), "%" PRId64 ",", shape->dims[axis]);
    snprintf(header + at, (size_t)(DATA_OFFSET - at), "%-*s", DATA_OFFSET - at - 1, ")}");
    header[DATA_OFFSET - 1] = '\n';

    const size_t count = (size_t)cvd_shape_elements(shape);
    FILE *file = fopen(path, "wb");
    const bool written = file && fwrite(header, sizeof header, 1, file) == 1 &&
                         fwrite(values, cvd_type_bytes(type), count, file) == count;
    if (!file || fclose(file) != 0 || !written)
        return cvd_fail(err, CVD_EIO, "cannot write it: %s", strerror(errno));
    return CVD_OK;
}
