/* The file is a little-endian 64-bit length, that many bytes of JSON which give each tensor's
 * dtype, shape and byte range, and then the data. Nothing in it need be aligned. */
#include "formats/safetensors.h"

#include "base/arith.h"
#include "base/file.h"
#include "base/half.h"
#include "formats/json.h"
#include "formats/sniff.h"
#include "formats/text_file.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored numbers are copied as they are");

enum { LENGTH_BYTES = 8, START_BYTES = 256, BLOCK_BYTES = 64 << 10 };

typedef struct {
    const char *name;
    int64_t bytes;
    void (*convert)(float *out, const unsigned char *stored, size_t count);
} float_type;

struct cvd_stored_tensor {
    const char *name, *dtype; /* borrowed from the header */
    const float_type *type;   /* NULL for a dtype that cannot be read; shape is then unset */
    cvd_shape shape;
    const cvd_file *source;
    size_t begin, end; /* offsets in the file */
    bool used, allows_non_finite;
};

struct cvd_safetensors {
    cvd_file source;
    cJSON *header;
    cvd_stored_tensor *tensors; /* sorted by name */
    size_t count;
};

static uint16_t load_16_bits(const unsigned char *stored, size_t index)
{
    uint16_t bits;
    memcpy(&bits, stored + index * sizeof bits, sizeof bits);
    return bits;
}

static void convert_f32(float *out, const unsigned char *stored, size_t count)
{
    memcpy(out, stored, count * sizeof *out);
}

static void convert_f16(float *out, const unsigned char *stored, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = cvd_half_to_float(load_16_bits(stored, i));
}

static void convert_bf16(float *out, const unsigned char *stored, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = cvd_bfloat_to_float(load_16_bits(stored, i));
}

static const float_type float_types[] = {
    {"F32", 4, convert_f32}, {"F16", 2, convert_f16}, {"BF16", 2, convert_bf16}};

static cvd_status refuse_other_kind(const unsigned char *start, size_t length, cvd_error *err)
{
    const char *kind = cvd_sniff(start, length);
    if (kind)
        return cvd_fail(err, CVD_EINVAL, "expected safetensors, but this is %s", kind);
    /* A failed download may have saved the server's error text, which is worth quoting. */
    int printable = 0;
    while (printable < cvd_min((int64_t)length, 60) && isprint(start[printable]))
        printable++;
    if (printable > LENGTH_BYTES)
        return cvd_fail(err, CVD_EINVAL, "expected safetensors, but this is text: %.*s", printable,
                        (const char *)start);
    if (length <= LENGTH_BYTES)
        return cvd_fail(err, CVD_EINVAL, "the file is cut off: it has only %zu bytes", length);
    return cvd_fail(err, CVD_EINVAL, "expected safetensors, but the file has no such header");
}

static cvd_status parse_header(cvd_safetensors *file, size_t *data_offset, cvd_error *err)
{
    const cvd_file *source = &file->source;
    unsigned char start[START_BYTES];
    const size_t start_bytes = source->length < sizeof start ? source->length : sizeof start;
    CVD_TRY(cvd_file_read_at(source, 0, start_bytes, start, err));
    if (!cvd_sniff_safetensors(start, start_bytes))
        return refuse_other_kind(start, start_bytes, err);
    uint64_t header_bytes;
    memcpy(&header_bytes, start, LENGTH_BYTES);
    if (header_bytes > CVD_MAX_TEXT_BYTES)
        return cvd_fail(err, CVD_EINVAL, "a header of %" PRIu64 " bytes passes the limit of %d MiB",
                        header_bytes, CVD_MAX_TEXT_BYTES >> 20);
    *data_offset = LENGTH_BYTES + header_bytes;
    if (*data_offset > source->length)
        return cvd_fail(err, CVD_EINVAL,
                        "the file is cut off: it has %zu bytes, and its header alone needs %zu",
                        source->length, *data_offset);
    char *text = calloc(header_bytes + 1, 1);
    if (!text)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the header");
    cvd_status status = cvd_file_read_at(source, LENGTH_BYTES, header_bytes, text, err);
    if (status == CVD_OK)
        status = cvd_json_parse(&file->header, text, err);
    free(text);
    return status == CVD_OK ? CVD_OK : cvd_wrap(err, "header");
}

static cvd_status parse_shape(cvd_stored_tensor *tensor, const cJSON *dims, cvd_error *err)
{
    cvd_shape *shape = &tensor->shape;
    shape->rank = cvd_json_to_integers(dims, 0, INT64_MAX, shape->dims, CVD_MAX_RANK);
    if (shape->rank < 0)
        return cvd_json_mismatch(dims, "a list of up to 8 sizes", err);
    int64_t bytes;
    if (!cvd_checked_mul(cvd_shape_elements(shape), tensor->type->bytes, &bytes) ||
        (size_t)bytes != tensor->end - tensor->begin)
        return cvd_fail(err, CVD_EINVAL, "%s of shape %s does not match its %zu bytes",
                        tensor->dtype, cvd_shape_format(shape).text, tensor->end - tensor->begin);
    return CVD_OK;
}

static cvd_status parse_tensor(cvd_stored_tensor *tensor, const cJSON *entry,
                               const cvd_file *source, size_t data_offset, cvd_error *err)
{
    tensor->name = entry->string;
    CVD_TRY(cvd_json_require(entry, "dtype", err));
    CVD_TRY(cvd_json_require(entry, "shape", err));
    CVD_TRY(cvd_json_require(entry, "data_offsets", err));
    CVD_TRY(cvd_json_get_string(entry, "dtype", &tensor->dtype, err));

    const cJSON *offsets = cvd_json_find(entry, "data_offsets");
    int64_t range[2];
    if (cvd_json_to_integers(offsets, 0, INT64_MAX, range, 2) != 2 || range[0] > range[1])
        return cvd_json_mismatch(offsets, "[begin, end] in bytes", err);
    if ((size_t)range[1] > source->length - data_offset)
        return cvd_fail(err, CVD_EINVAL,
                        "the file is cut off: it has %zu bytes, and this tensor ends at byte %zu",
                        source->length, data_offset + (size_t)range[1]);
    tensor->source = source;
    tensor->begin = data_offset + (size_t)range[0];
    tensor->end = data_offset + (size_t)range[1];

    for (size_t i = 0; i < CVD_COUNT(float_types); i++)
        if (strcmp(tensor->dtype, float_types[i].name) == 0)
            tensor->type = &float_types[i];
    return tensor->type ? parse_shape(tensor, cvd_json_find(entry, "shape"), err) : CVD_OK;
}

static int compare_places(const void *left, const void *right)
{
    const cvd_stored_tensor *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right)
{
    const cvd_stored_tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

/* Overlapping tensors are refused, so that a small file cannot ask for much memory. */
static cvd_status sort_tensors(cvd_stored_tensor *tensors, size_t count, cvd_error *err)
{
    qsort(tensors, count, sizeof *tensors, compare_places);
    for (size_t i = 1; i < count; i++)
        if (tensors[i].begin < tensors[i - 1].end)
            return cvd_fail(err, CVD_EINVAL, "tensors %.200s and %.200s overlap",
                            tensors[i - 1].name, tensors[i].name);
    qsort(tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return cvd_fail(err, CVD_EINVAL, "tensor %.200s is listed twice", tensors[i].name);
    return CVD_OK;
}

static cvd_status index_file(cvd_safetensors *file, const char *path, cvd_error *err)
{
    size_t data_offset = 0;
    CVD_TRY(cvd_file_open(&file->source, path, err));
    CVD_TRY(parse_header(file, &data_offset, err));
    file->tensors = calloc((size_t)cJSON_GetArraySize(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the header");
    for (const cJSON *entry = file->header->child; entry; entry = entry->next)
        if (strcmp(entry->string, "__metadata__") != 0 &&
            parse_tensor(&file->tensors[file->count++], entry, &file->source, data_offset, err))
            return cvd_wrap(err, "tensor %s", entry->string);
    return sort_tensors(file->tensors, file->count, err);
}

cvd_status cvd_safetensors_open(cvd_safetensors **out, const char *path, cvd_error *err)
{
    cvd_safetensors *file = calloc(1, sizeof *file);
    if (!file)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the header");
    const cvd_status status = index_file(file, path, err);
    if (status == CVD_OK)
        *out = file;
    else
        cvd_safetensors_close(file);
    return status;
}

void cvd_safetensors_close(cvd_safetensors *file)
{
    if (!file)
        return;
    free(file->tensors);
    cJSON_Delete(file->header);
    cvd_file_close(&file->source);
    free(file);
}

void cvd_safetensors_allow_non_finite(cvd_safetensors *file)
{
    for (size_t i = 0; i < file->count; i++)
        file->tensors[i].allows_non_finite = true;
}

/* Names that another layer has already taken are no likely match. */
static cvd_status refuse_missing(const cvd_safetensors *file, const char *name, cvd_error *err)
{
    const char *nearest = NULL;
    for (size_t i = 0; i < file->count; i++) {
        const char *pair[] = {nearest, file->tensors[i].name};
        if (!file->tensors[i].used)
            nearest = nearest ? cvd_nearest_word(name, pair, 2) : pair[1];
    }
    if (!nearest)
        return cvd_fail(err, CVD_EINVAL, "there is no tensor %s", name);
    return cvd_fail(err, CVD_EINVAL, "there is no tensor %s; the nearest name is %.200s", name,
                    nearest);
}

cvd_status cvd_safetensors_find(cvd_safetensors *file, const char *name, const cvd_shape *shape,
                                bool optional, const cvd_stored_tensor **out, cvd_error *err)
{
    const cvd_stored_tensor key = {.name = name};
    cvd_stored_tensor *tensor =
        bsearch(&key, file->tensors, file->count, sizeof key, compare_names);
    *out = tensor;
    if (!tensor)
        return optional ? CVD_OK : refuse_missing(file, name, err);
    if (!tensor->type)
        return cvd_fail(err, CVD_EINVAL, "tensor %s is %.20s; it must be F32, F16 or BF16", name,
                        tensor->dtype);
    if (!cvd_shape_equal(&tensor->shape, shape))
        return cvd_fail(err, CVD_EINVAL, "tensor %s has shape %s, but the layer needs %s", name,
                        cvd_shape_format(&tensor->shape).text, cvd_shape_format(shape).text);
    tensor->used = true;
    return CVD_OK;
}

cvd_status cvd_safetensors_read(const cvd_stored_tensor *tensor, float *out, cvd_error *err)
{
    const size_t count = (size_t)cvd_shape_elements(&tensor->shape);
    const size_t width = (size_t)tensor->type->bytes;
    unsigned char block[BLOCK_BYTES];
    for (size_t at = tensor->begin; at < tensor->end; at += sizeof block) {
        const size_t bytes = tensor->end - at < sizeof block ? tensor->end - at : sizeof block;
        if (cvd_file_read_at(tensor->source, at, bytes, block, err))
            return cvd_wrap(err, "tensor %s", tensor->name);
        tensor->type->convert(out + (at - tensor->begin) / width, block, bytes / width);
    }
    for (size_t i = 0; i < count && !tensor->allows_non_finite; i++)
        if (!isfinite(out[i]))
            return cvd_fail(err, CVD_EINVAL, "tensor %s holds %s at element %zu", tensor->name,
                            isnan(out[i]) ? "NaN" : "infinity", i);
    return CVD_OK;
}

size_t cvd_safetensors_unused(const cvd_safetensors *file, const char **example)
{
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++)
        if (file->tensors[i].type && !file->tensors[i].used && count++ == 0)
            *example = file->tensors[i].name;
    return count;
}
