/* Ingest and egress, through the backend's table. */
#include "backend/scan.h"
#include "backend/subject.h"
#include "base/arith.h"
#include "base/random.h"
#include "graph/dense.h"
#include "runner.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_ROWS = 160, MAX_CHANNELS = 70, ROW_KINDS = 6, MIXED = ROW_KINDS };

static const struct {
    const char *why;
    int n, c, h, w, pitch, count;
} shapes[] = {
    {"dense image", 3, 3, 9, 13, 3, 3}, {"fewer rows than images", 4, 3, 8, 16, 3, 2},
    {"one channel", 2, 1, 5, 7, 1, 2},  {"four channels", 2, 4, 6, 5, 4, 1},
    {"padded pitch", 3, 5, 4, 7, 8, 2}, {"many channels", 2, MAX_CHANNELS, 5, 9, 72, 2},
    {"vectors", 5, 10, 1, 1, 16, 4},    {"more than 64 rows", MAX_ROWS, 3, 4, 5, 3, 131},
    {"224x224", 2, 3, 224, 224, 3, 2},  {"more than 64 rows of runs", MAX_ROWS, 3, 4, 6, 3, 131},
};

typedef struct {
    const char *why;
    cvd_device *device;
    cvd_stream *stream;
    cvd_view view;
    int count;
    int64_t total; /* elements of the view's memory */
} setting;

/* Loop indices cover the shapes and, within them, the storage types. False if the device has none.
 */
static bool open_setting(setting *out, int index)
{
    const cvd_precision precision = index % CVD_FLOAT_PRECISIONS;
    if (!subject_runs(precision))
        return false;
    const int i = index / CVD_FLOAT_PRECISIONS;
    *out = (setting){.why = shapes[i].why, .device = subject_device(), .count = shapes[i].count};
    out->view = cvd_view_make(cvd_precision_storage(precision), shapes[i].n, shapes[i].c,
                              shapes[i].h, shapes[i].w, shapes[i].pitch);
    out->total = out->view.dims[CVD_N] * out->view.strides[CVD_N];
    cvd_error err;
    assert_ok(out->device->backend->stream_create(&out->stream, out->device, &err), &err);
    return true;
}

static void *pinned(const setting *at, size_t bytes)
{
    cvd_error err;
    void *memory = NULL;
    assert_ok(cvd_device_alloc(at->device, CVD_MEMORY_PINNED, bytes, &memory, &err), &err);
    return memory;
}

static void set_random(void *elements, cvd_dtype type, int64_t count, uint64_t seed)
{
    for (int64_t i = 0; i < count; i++) {
        if (type == CVD_U8)
            ((uint8_t *)elements)[i] = (uint8_t)cvd_random_below(&seed, 256);
        else
            cvd_element_put(elements, type, i, cvd_random_float(&seed));
    }
}

static int64_t dense_index(const cvd_view *view, cvd_point at, bool channels_last)
{
    const int64_t *dims = view->dims, pixel = at.h * dims[CVD_W] + at.w;
    return channels_last ? pixel * dims[CVD_C] + at.c : at.c * dims[CVD_H] * dims[CVD_W] + pixel;
}

/* Few enough digits that a pixel's value is exact, with or without a fused multiply-add. */
static float pixel_gain(int64_t channel)
{
    return (float)(channel + 1) / 512;
}

static float pixel_bias(int64_t channel)
{
    return -(float)(channel + 2) / 8;
}

static void *upload_per_channel(float (*value)(int64_t channel))
{
    float values[MAX_CHANNELS];
    for (int c = 0; c < MAX_CHANNELS; c++)
        values[c] = value(c);
    return subject_upload(values, sizeof values);
}

static float expected_element(const cvd_view *view, const cvd_row *row, cvd_point at)
{
    const int64_t index = dense_index(view, at, row->channels_last);
    const float x =
        row->type == CVD_TYPE_UINT8
            ? (float)((const uint8_t *)row->data)[index] * pixel_gain(at.c) + pixel_bias(at.c)
            : cvd_dense_float(row->data, row->type, index);
    return cvd_element_round(view->type, x);
}

static void check_ingested(const setting *at, const cvd_row *rows, const void *d_data)
{
    const cvd_view *view = &at->view;
    void *got = malloc(cvd_view_bytes(view));
    cvd_error err;
    assert_ok(at->device->backend->download(at->device, got, d_data, cvd_view_bytes(view), &err),
              &err);
    for (int64_t offset = 0; offset < at->total; offset++) {
        const cvd_point point = cvd_point_at_offset(view, offset);
        const bool written = point.n < at->count && point.c < view->dims[CVD_C];
        const float x = cvd_element_at(got, view->type, (size_t)offset);
        const float expected = written ? expected_element(view, &rows[point.n], point) : NAN;
        const cvd_row *row = &rows[cvd_min(point.n, at->count - 1)];
        if (written ? x != expected : !isnan(x))
            ck_abort_msg("%s, %s %s to %s: element %ld is %g, not %g", at->why,
                         cvd_type_of(row->type)->name, row->channels_last ? "HWC" : "CHW",
                         cvd_dtype_name(view->type), (long)offset, x, expected);
    }
    free(got);
}

/* A kind is a type and an order. MIXED gives neighbouring rows different ones. */
static void ingest_kind(const setting *at, const cvd_ingest_target *target, char *slots, int kind)
{
    static const cvd_type types[] = {CVD_TYPE_FLOAT, CVD_TYPE_FLOAT16, CVD_TYPE_UINT8};
    static const cvd_dtype stored[] = {CVD_F32, CVD_F16, CVD_U8};
    const cvd_backend *backend = at->device->backend;
    const cvd_view *view = &at->view;
    cvd_row rows[MAX_ROWS] = {0};
    for (int i = 0; i < at->count; i++) {
        const int row_kind = kind == MIXED ? i * 5 % ROW_KINDS : kind;
        const int slot = kind % 2 ? i : at->count - 1 - i; /* rows need not lie in order */
        void *data = slots + (size_t)slot * cvd_row_capacity_bytes(view);
        rows[i] = (cvd_row){data, types[row_kind % 3], row_kind >= 3};
        set_random(data, stored[row_kind % 3], cvd_view_elements(view) / view->dims[CVD_N], i);
    }
    cvd_error err;
    assert_ok(backend->fill(at->device, target->d_data, 0xff, cvd_view_bytes(view), &err), &err);
    assert_ok(backend->ingest(at->stream, target, rows, at->count, &err), &err);
    assert_ok(backend->wait(at->stream, &err), &err);
    check_ingested(at, rows, target->d_data);
}

START_TEST(ingest_converts_every_type_and_order)
{
    setting at;
    if (!open_setting(&at, _i))
        return;
    void *d_blocks[] = {subject_upload(NULL, cvd_view_bytes(&at.view)),
                        upload_per_channel(pixel_gain), upload_per_channel(pixel_bias),
                        subject_upload(NULL, cvd_ingest_staging_bytes(at.device, &at.view))};
    const cvd_ingest_target target = {at.view, d_blocks[0], d_blocks[1], d_blocks[2], d_blocks[3]};
    char *slots = pinned(&at, (size_t)at.count * cvd_row_capacity_bytes(&at.view));
    for (int kind = 0; kind <= MIXED; kind++)
        ingest_kind(&at, &target, slots, kind);
    cvd_device_free(at.device, CVD_MEMORY_PINNED, slots);
    for (size_t i = 0; i < CVD_COUNT(d_blocks); i++)
        cvd_device_free(at.device, CVD_MEMORY_DEVICE, d_blocks[i]);
    at.device->backend->stream_destroy(at.stream);
}
END_TEST

START_TEST(egress_gives_dense_planes)
{
    setting at;
    if (!open_setting(&at, _i))
        return;
    const cvd_view *view = &at.view;
    const int64_t image = cvd_view_elements(view) / view->dims[CVD_N];
    void *tensor = calloc(1, cvd_view_bytes(view));
    set_random(tensor, view->type, at.total, 1);
    void *d_tensor = subject_upload(tensor, cvd_view_bytes(view));
    const size_t image_bytes = (size_t)image * sizeof(float);
    float *reply = pinned(&at, (size_t)(at.count + 1) * image_bytes);
    memset(reply, 0xff, (size_t)(at.count + 1) * image_bytes);

    cvd_error err;
    assert_ok(at.device->backend->egress(at.stream, view, d_tensor, at.count, CVD_TYPE_FLOAT, reply,
                                         &err),
              &err);
    assert_ok(at.device->backend->wait(at.stream, &err), &err);
    for (int64_t offset = 0; offset < at.count * view->strides[CVD_N]; offset++) {
        const cvd_point point = cvd_point_at_offset(view, offset);
        if (point.c < view->dims[CVD_C] &&
            reply[point.n * image + dense_index(view, point, false)] !=
                cvd_element_at(tensor, view->type, (size_t)offset))
            ck_abort_msg("%s, %s: element %ld is wrong", at.why, cvd_dtype_name(view->type),
                         (long)offset);
    }
    ck_assert_msg(cvd_scan_is_filled(reply + at.count * image, 0xff, image_bytes),
                  "%s: wrote past the last image", at.why);
    free(tensor);
    cvd_device_free(at.device, CVD_MEMORY_DEVICE, d_tensor);
    cvd_device_free(at.device, CVD_MEMORY_PINNED, reply);
    at.device->backend->stream_destroy(at.stream);
}
END_TEST

/* Every byte of an integer counts, so one of 64 bits is far past what a double holds. */
static void set_random_of_type(void *elements, cvd_type type, int64_t count, uint64_t seed)
{
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        for (int part = 0; part < 4; part++)
            bits = bits << 16 | (uint64_t)cvd_random_below(&seed, 1 << 16);
        if (cvd_type_is_integer(type))
            cvd_dense_put_integer(elements, type, i,
                                  (int64_t)(type == CVD_TYPE_BOOL ? bits & 1 : bits));
        else /* few enough digits for every storage type */
            cvd_dense_put_float(elements, type, i, (float)(bits & 255) / 16 - 8);
    }
}

static float no_gain(int64_t channel)
{
    (void)channel;
    return 1;
}

static float no_bias(int64_t channel)
{
    (void)channel;
    return 0;
}

static void check_stored(const setting *at, const cvd_row *rows, const void *d_data)
{
    const cvd_view *view = &at->view;
    int64_t *got = malloc(cvd_view_bytes(view));
    cvd_error err;
    assert_ok(at->device->backend->download(at->device, got, d_data, cvd_view_bytes(view), &err),
              &err);
    for (int64_t offset = 0; offset < at->total; offset++) {
        const cvd_point point = cvd_point_at_offset(view, offset);
        const bool written = point.n < at->count && point.c < view->dims[CVD_C];
        const int64_t index = dense_index(view, point, false);
        const cvd_row *row = &rows[written ? point.n : 0];
        const float x = cvd_element_at(got, view->type, (size_t)offset);
        const bool right =
            view->type == CVD_I64
                ? got[offset] == (written ? cvd_dense_integer(row->data, row->type, index) : -1)
            : written ? x == cvd_dense_float(row->data, row->type, index)
                      : isnan(x);
        if (!right)
            ck_abort_msg("%s, %s to %s: element %ld is wrong", at->why,
                         cvd_type_of(row->type)->name, cvd_dtype_name(view->type), (long)offset);
    }
    free(got);
}

static void round_trip(const setting *at, cvd_type type)
{
    const cvd_backend *backend = at->device->backend;
    const cvd_view *view = &at->view;
    void *d_blocks[] = {subject_upload(NULL, cvd_view_bytes(view)), upload_per_channel(no_gain),
                        upload_per_channel(no_bias),
                        subject_upload(NULL, cvd_ingest_staging_bytes(at->device, view))};
    const cvd_ingest_target target = {*view, d_blocks[0], d_blocks[1], d_blocks[2], d_blocks[3]};
    const int64_t image = cvd_view_elements(view) / view->dims[CVD_N];
    const size_t image_bytes = (size_t)image * cvd_type_bytes(type),
                 bytes = (size_t)at->count * image_bytes;
    char *sent = pinned(at, bytes), *reply = pinned(at, bytes + image_bytes);
    set_random_of_type(sent, type, at->count * image, type);
    memset(reply, 0xff, bytes + image_bytes);
    cvd_row rows[MAX_ROWS] = {0};
    for (int i = 0; i < at->count; i++)
        rows[i] = (cvd_row){sent + (size_t)i * image_bytes, type, false};

    cvd_error err;
    assert_ok(backend->fill(at->device, target.d_data, 0xff, cvd_view_bytes(view), &err), &err);
    assert_ok(backend->ingest(at->stream, &target, rows, at->count, &err), &err);
    assert_ok(backend->egress(at->stream, view, target.d_data, at->count, type, reply, &err), &err);
    assert_ok(backend->wait(at->stream, &err), &err);
    check_stored(at, rows, target.d_data);
    ck_assert_msg(memcmp(reply, sent, bytes) == 0 &&
                      cvd_scan_is_filled(reply + bytes, 0xff, image_bytes),
                  "%s, %s from %s: the reply differs", at->why, cvd_type_of(type)->name,
                  cvd_dtype_name(view->type));
    cvd_device_free(at->device, CVD_MEMORY_PINNED, sent);
    cvd_device_free(at->device, CVD_MEMORY_PINNED, reply);
    for (size_t i = 0; i < CVD_COUNT(d_blocks); i++)
        cvd_device_free(at->device, CVD_MEMORY_DEVICE, d_blocks[i]);
}

START_TEST(every_type_comes_back_exactly)
{
    setting at;
    if (!open_setting(&at, _i))
        return;
    const cvd_dtype floats = at.view.type;
    for (cvd_type type = 0; type < CVD_TYPE_COUNT; type++) {
        at.view.type = cvd_type_storage(type) == CVD_STORED_INT64 ? CVD_I64 : floats;
        round_trip(&at, type);
    }
    at.device->backend->stream_destroy(at.stream);
}
END_TEST

TCase *transfer_tests(void)
{
    TCase *tests = tcase_create("transfer");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, ingest_converts_every_type_and_order, 0,
                        CVD_FLOAT_PRECISIONS * CVD_COUNT(shapes));
    tcase_add_loop_test(tests, egress_gives_dense_planes, 0,
                        CVD_FLOAT_PRECISIONS * CVD_COUNT(shapes));
    tcase_add_loop_test(tests, every_type_comes_back_exactly, 0,
                        CVD_FLOAT_PRECISIONS * CVD_COUNT(shapes));
    return tests;
}
