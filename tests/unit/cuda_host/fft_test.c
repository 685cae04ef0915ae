/* The FFT's planes and packed spectra, with the transforms worked out by their definition. */
#include "backend/cases.h"
#include "base/arith.h"
#include "base/random.h"
#include "conv/fft/tiling.h"
#include "runner.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const step_case layers[] = {
    {"a plane whose padding wraps", .in = {1, 1, 12, 11}, .k = 1, .size = {9, 9},
     .pad = {4, 4, 4, 4}},
    {"padding after only", .in = {1, 1, 9, 10}, .k = 1, .size = {9, 10}, .pad = {0, 0, 8, 9}},
    {"padding larger than the filter", .in = {1, 1, 3, 4}, .k = 1, .size = {9, 9},
     .pad = {14, 11, 13, 2}},
    {"dilation", .in = {1, 1, 20, 9}, .k = 1, .size = {9, 9}, .dilation = {2, 3},
     .pad = {1, 12, 0, 12}},
    {"tiles down", .in = {1, 1, 50, 10}, .k = 1, .size = {9, 9}, .pad = {4, 1, 3, 2}},
    {"tiles across", .in = {1, 1, 9, 53}, .k = 1, .size = {9, 11}, .pad = {0, 5, 1, 5}},
};

static double pixel_at(const cvd_conv *conv, int h, int w)
{
    return h >= 0 && h < conv->h && w >= 0 && w < conv->w ? sin(h * 131 + w * 7 + 1) : 0;
}

/* The circular filter that cuFFT's inverse makes of a packed spectrum. The caller frees it. */
static double *circular_filter(const cvd_fft_tiling *tiling, const float *spectrum)
{
    const int rows = tiling->down.size, columns = tiling->across.size, half = columns / 2;
    double *filter = calloc(tiling->plane, sizeof *filter);
    for (int at = 0; at < tiling->plane; at++)
        for (int f = 0; f < tiling->spectrum; f++) {
            const int row = at / columns, u = f / (half + 1), v = f % (half + 1);
            const double turns = (double)u * row / rows + (double)v * (at % columns) / columns;
            const float *value = spectrum + (ptrdiff_t)2 * f;
            const double complex term = (value[0] + I * value[1]) * cexp(-2 * acos(-1) * I * turns);
            filter[at] += creal(term) * (v % half ? 2 : 1); /* with its mirror image */
        }
    return filter;
}

static double through_plane(const cvd_fft_tiling *tiling, const double *filter, int p, int q)
{
    const cvd_conv *conv = &tiling->conv;
    const int row = p % tiling->down.outputs, column = q % tiling->across.outputs;
    double sum = 0;
    for (int i = 0; i < tiling->down.size; i++)
        for (int j = 0; j < tiling->across.size; j++)
            sum += filter[i * tiling->across.size + j] *
                   pixel_at(conv, p - row - conv->pad_top + (row + i) % tiling->down.size,
                            q - column - conv->pad_left + (column + j) % tiling->across.size);
    return sum;
}

static double by_definition(const cvd_conv *conv, const float *weights, int p, int q)
{
    double sum = 0;
    for (int r = 0; r < conv->r; r++)
        for (int s = 0; s < conv->s; s++)
            sum += *weights++ * pixel_at(conv, p - conv->pad_top + r * conv->dilation_h,
                                         q - conv->pad_left + s * conv->dilation_w);
    return sum;
}

static void check_tiling(const cvd_fft_tiling *tiling, const float *weights, const char *why)
{
    const cvd_conv *conv = &tiling->conv;
    ck_assert_int_ge((int64_t)tiling->down.tiles * tiling->down.outputs, conv->p);
    ck_assert_int_ge((int64_t)tiling->across.tiles * tiling->across.outputs, conv->q);
    const cvd_packing packing = cvd_pack_spectra(tiling, weights);
    float *spectrum = calloc(packing.bytes, 1);
    packing.pack(spectrum, weights, packing.context);
    double *filter = circular_filter(tiling, spectrum);
    for (int p = 0; p < conv->p; p++)
        for (int q = 0; q < conv->q; q++)
            if (!(fabs(through_plane(tiling, filter, p, q) - by_definition(conv, weights, p, q)) <
                  1e-5))
                ck_abort_msg("%s, %s: output %d, %d", why, packing.layout, p, q);
    free(filter);
    free(spectrum);
}

START_TEST(planes_give_the_convolution)
{
    const cvd_step step = case_step(&layers[_i], CVD_FP32);
    ck_assert_ptr_null(cvd_fft_refusal(&step));
    float weights[128];
    uint64_t random = _i;
    for (size_t i = 0; i < CVD_COUNT(weights); i++)
        weights[i] = cvd_random_float(&random);
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_fft_configs(&step, configs);
    bool tiled = false;
    for (size_t i = 0; i < count; i++) {
        const cvd_fft_tiling tiling = cvd_fft_make_tiling(&step, &configs[i]);
        check_tiling(&tiling, weights, layers[_i].why);
        tiled |= tiling.tiles > 1;
    }
    ck_assert(tiled || !strstr(layers[_i].why, "tiles"));
}
END_TEST

static const struct {
    step_case layer;
    const char *reason;
} refused[] = {
    {{"stride", .in = {1, 4, 32, 32}, .k = 4, .size = {9, 9}, .stride = {1, 2}}, "stride"},
    {{"small filter", .in = {1, 4, 32, 32}, .k = 4, .size = {7, 7}}, "81 taps"},
    {{"linear layer", .in = {1, 4, 12, 12}, .k = 4, .size = {12, 12}}, "output pixels"},
    {{"long reach", .in = {1, 4, 9, 400}, .k = 4, .size = {9, 9}, .dilation = {1, 40}}, "256"},
    {{"many channels", .in = {1, 512, 32, 32}, .k = 512, .size = {9, 9}}, "spectra"},
};

START_TEST(costly_layers_are_refused)
{
    const cvd_step step = case_step(&refused[_i].layer, CVD_FP32);
    const char *reason = cvd_fft_refusal(&step);
    ck_assert_msg(reason && strstr(reason, refused[_i].reason), "%s", refused[_i].layer.why);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("fft");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, planes_give_the_convolution, 0, CVD_COUNT(layers));
    tcase_add_loop_test(cases, costly_layers_are_refused, 0, CVD_COUNT(refused));
    Suite *suite = suite_create("fft");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
