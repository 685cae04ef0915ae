/* The expected pixels are worked out by hand from the filters' and EXIF's definitions. Whole files
 * are compared with Pillow in tests/e2e/test_photographs.py. */
#include "base/arith.h"
#include "files.h"
#include "formats/image/orientation.h"
#include "formats/image/resize.h"

#include <string.h>

/* A stored image of 1 2 3 over 4 5 6, as it should be seen. */
static const struct {
    const char *why;
    int orientation, width;
    const char *seen;
} turns[] = {
    {"upright", 1, 3, "123456"},         {"mirrored", 2, 3, "321654"},
    {"upside down", 3, 3, "654321"},     {"flipped", 4, 3, "456123"},
    {"transposed", 5, 2, "142536"},      {"turned right", 6, 2, "415263"},
    {"anti-transposed", 7, 2, "635241"}, {"turned left", 8, 2, "362514"},
};

START_TEST(orientation_turns_the_view)
{
    uint8_t pixels[] = "111222333444555666";
    const cvd_upright view = cvd_image_upright(&(cvd_image){pixels, 3, 2, turns[_i].orientation});
    ck_assert_int_eq(view.width, turns[_i].width);
    char seen[7] = "";
    for (int i = 0; i < view.width * view.height; i++)
        seen[i] = (char)view.origin[i % view.width * view.right + i / view.width * view.down];
    ck_assert_msg(strcmp(seen, turns[_i].seen) == 0, "%s: %s", turns[_i].why, seen);
}
END_TEST

static const struct {
    const char *why;
    byte_string tiff;
    int orientation;
} exif_blocks[] = {
    {"little-endian", BYTES("II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0"), 6},
    {"big-endian", BYTES("MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\x08\0\0"), 8},
    {"stored as a long", BYTES("MM\0*\0\0\0\x08\0\1\1\x12\0\4\0\0\0\1\0\0\0\3"), 3},
    {"after another tag",
     BYTES("II*\0\x08\0\0\0\2\0\x0f\1\2\0\1\0\0\0\2\0\0\0\x12\1\3\0\1\0\0\0\5\0\0\0"), 5},
    {"0, as some phones write", BYTES("II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\0\0\0\0"), 1},
    {"past 8", BYTES("II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\x09\0\0\0"), 1},
    {"a cut entry", BYTES("II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6"), 1},
    {"a directory outside the block", BYTES("II*\0\xff\xff\xff\xff"), 1},
    {"no TIFF header", BYTES("II"), 1},
};

START_TEST(exif_gives_the_orientation)
{
    const byte_string *tiff = &exif_blocks[_i].tiff;
    const int found = cvd_find_orientation(
        (cvd_byte_span){(const uint8_t *)tiff->bytes, tiff->count}, (cvd_byte_span){0});
    ck_assert_msg(found == exif_blocks[_i].orientation, "%s: %d", exif_blocks[_i].why, found);
}
END_TEST

static const struct {
    const char *why;
    cvd_resize resize;
    double fraction;
    int width, height, frame_width, frame_height;
    cvd_fitting fitting;
} fittings[] = {
    {"the classic 256 to 224", CVD_RESIZE_CROP, 0.875, 640, 480, 224, 224, {341, 256, -58, -16}},
    {"5.5 rounds up to even", CVD_RESIZE_CROP, 0.95, 512, 512, 224, 224, {235, 235, -6, -6}},
    {"64.5 rounds down to even", CVD_RESIZE_CROP, 0.95, 300, 451, 224, 224, {235, 353, -6, -64}},
    {"an oblong frame rounds", CVD_RESIZE_CROP, 1, 100, 30, 40, 20, {67, 20, -14, 0}},
    {"a thread", CVD_RESIZE_CROP, 1, 65500, 1, 65536, 65536, {4292608000, 65536, -2146271232, 0}},
    {"a letterbox", CVD_RESIZE_PAD, 1, 1280, 720, 640, 640, {640, 360, 0, 140}},
    {"padding keeps a pixel", CVD_RESIZE_PAD, 1, 1, 1000, 8, 8, {1, 8, 3, 0}},
    {"a stretch", CVD_RESIZE_STRETCH, 1, 5, 9, 30, 20, {30, 20, 0, 0}},
};

START_TEST(rule_places_the_picture)
{
    const cvd_preprocessing rule = {.resize = fittings[_i].resize,
                                    .crop_fraction = fittings[_i].fraction};
    const cvd_frame frame = {3, fittings[_i].frame_height, fittings[_i].frame_width, false};
    cvd_fitting got;
    cvd_error err;
    assert_ok(
        cvd_fitting_choose(&got, fittings[_i].width, fittings[_i].height, &frame, &rule, &err),
        &err);
    ck_assert_msg(memcmp(&got, &fittings[_i].fitting, sizeof got) == 0, "%s: %ld x %ld at %ld, %ld",
                  fittings[_i].why, got.width, got.height, got.left, got.top);
}
END_TEST

enum { LINE = 4, PAD = 9 };

static const struct {
    const char *why;
    cvd_interpolation interpolation;
    int length, scaled, corner, framed;
    uint8_t line[LINE], resized[LINE];
} lines[] = {
    {"one to one", CVD_INTERPOLATE_LANCZOS, 4, 4, 0, 4, {0, 255, 7, 90}, {0, 255, 7, 90}},
    {"quarter steps", CVD_INTERPOLATE_BILINEAR, 2, 4, 0, 4, {0, 200}, {0, 50, 150, 200}},
    /* Weights 3/7, 3/7 and 1/7, where a filter that was not widened would give 0 and 105. */
    {"antialiased", CVD_INTERPOLATE_BILINEAR, 4, 2, 0, 2, {0, 0, 70, 140}, {10, 90}},
    /* 255 * 29 / (111 + 29) inside; outside, the overshoot must not wrap round. */
    {"overshoot", CVD_INTERPOLATE_BICUBIC, 2, 4, 0, 4, {0, 255}, {0, 53, 202, 255}},
    {"cropped", CVD_INTERPOLATE_BILINEAR, 2, 4, -1, 2, {0, 200}, {50, 150}},
    {"padded", CVD_INTERPOLATE_BILINEAR, 2, 2, 1, 4, {30, 40}, {PAD, 30, 40, PAD}},
};

/* Each line lies once across and once down. */
START_TEST(filter_resizes_a_line)
{
    const int row = _i / 2, length = lines[row].length, framed = lines[row].framed;
    const bool down = _i % 2;
    uint8_t pixels[LINE * CVD_COLOURS], out[LINE] = {0};
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = lines[row].line[i / CVD_COLOURS];
    const cvd_upright view =
        cvd_image_upright(&(cvd_image){pixels, down ? 1 : length, down ? length : 1, 1});
    const cvd_frame frame = {1, down ? framed : 1, down ? 1 : framed, false};
    const cvd_fitting fitting = down ? (cvd_fitting){1, lines[row].scaled, 0, lines[row].corner}
                                     : (cvd_fitting){lines[row].scaled, 1, lines[row].corner, 0};
    const cvd_preprocessing rule = {.interpolation = lines[row].interpolation, .pad_value = PAD};
    cvd_error err;
    assert_ok(cvd_image_resize(out, &view, &frame, &fitting, &rule, &err), &err);
    ck_assert_msg(memcmp(out, lines[row].resized, LINE) == 0, "%s: %d %d %d %d", lines[row].why,
                  out[0], out[1], out[2], out[3]);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("image");
    TCase *tests = tcase_create("image");
    suite_add_tcase(suite, tests);
    tcase_add_loop_test(tests, orientation_turns_the_view, 0, CVD_COUNT(turns));
    tcase_add_loop_test(tests, exif_gives_the_orientation, 0, CVD_COUNT(exif_blocks));
    tcase_add_loop_test(tests, rule_places_the_picture, 0, CVD_COUNT(fittings));
    tcase_add_loop_test(tests, filter_resizes_a_line, 0, 2 * CVD_COUNT(lines));
    return run_suite(suite);
}
