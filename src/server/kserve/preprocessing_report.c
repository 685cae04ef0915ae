#include "server/kserve/preprocessing_report.h"

#include "base/escape.h"

#include <inttypes.h>

static void put_fitting(cvd_text *out, const cvd_sample *sample, const cvd_preprocessing *rule)
{
    const cvd_fitting *fitting = &sample->fitting;
    cvd_text_printf(out, ",\"size\":[%d,%d],\"orientation\":%d,\"resize\":\"%s\"", sample->width,
                    sample->height, sample->orientation, cvd_resize_names[rule->resize]);
    if (rule->resize == CVD_RESIZE_CROP)
        cvd_text_printf(out, ",\"crop_fraction\":%.9g", rule->crop_fraction);
    if (rule->resize == CVD_RESIZE_PAD)
        cvd_text_printf(out, ",\"pad_value\":%d,\"pad_align\":\"%s\"", rule->pad_value,
                        cvd_pad_align_names[rule->pad_align]);
    cvd_text_printf(out,
                    ",\"interpolation\":\"%s\",\"resized\":[%" PRId64 ",%" PRId64
                    "],\"offset\":[%" PRId64 ",%" PRId64 "]",
                    cvd_interpolation_names[rule->interpolation], fitting->width, fitting->height,
                    fitting->left, fitting->top);
}

static void put_per_channel(cvd_text *out, const char *key, const double *values, int channels)
{
    cvd_text_printf(out, ",\"%s\":[", key);
    for (int c = 0; c < channels; c++)
        cvd_text_printf(out, "%s%.9g", c ? "," : "", values[c]);
    cvd_text_printf(out, "]");
}

void cvd_report_preprocessing(cvd_text *out, const char *file_name, const cvd_sample *sample,
                              const cvd_port *input)
{
    const cvd_preprocessing *rule = &input->preprocessing;
    cvd_text_printf(out, "{\"input\":");
    cvd_json_append_string(out, input->name);
    if (*file_name) {
        cvd_text_printf(out, ",\"file\":");
        cvd_json_append_string(out, file_name);
    }
    const char *settings = !sample->normalised ? "none" : rule->given ? "model" : "default";
    cvd_text_printf(out, ",\"format\":\"%s\",\"rows\":%" PRId64 ",\"settings\":\"%s\"",
                    sample->format, sample->items, settings);
    if (sample->fitted)
        put_fitting(out, sample, rule);
    cvd_frame frame;
    if (sample->normalised && cvd_frame_of(&input->shape, &input->preprocessing, &frame)) {
        cvd_text_printf(out, ",\"channel_order\":\"%s\",\"scale\":%.9g",
                        frame.channels == 1 ? "grey" : cvd_channel_order_names[rule->order],
                        rule->scale);
        put_per_channel(out, "mean", rule->mean, frame.channels);
        put_per_channel(out, "std", rule->std, frame.channels);
    }
    cvd_text_printf(out, "}");
}
