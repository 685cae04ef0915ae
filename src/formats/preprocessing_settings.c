#include "formats/preprocessing_settings.h"

#include "base/arith.h"
#include "formats/json.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A preset is the options that it stands for. */
#define PIXELS(order, factor, means, stds)                                                         \
    .channel_order = (order), .scale = (factor), .mean = (means), .std = (stds)
static const cvd_preprocessing_texts presets[] = {
    {"imagenet", PIXELS("rgb", "1/255", "0.485,0.456,0.406", "0.229,0.224,0.225"),
     .crop_fraction = "0.875"},
    {"unit", PIXELS("rgb", "1/255", "0", "1"), .resize = "stretch"},
    {"signed", PIXELS("rgb", "1/255", "0.5", "0.5"), .resize = "stretch"},
    {"raw", PIXELS("rgb", "1", "0", "1"), .resize = "stretch"},
    {"caffe", PIXELS("bgr", "1", "104,117,123", "1"), .crop_fraction = "0.875"},
    {"yolo", PIXELS("rgb", "1/255", "0", "1"), .pad_value = "114", .pad_align = "center"},
    {"yolox", PIXELS("bgr", "1", "0", "1"), .pad_value = "114", .pad_align = "corner"},
};

/* These parsers all leave *out as it is for a NULL text. */
static cvd_status parse_word(const char *text, const char *what, const char *const *names,
                             int count, int *out, cvd_error *err)
{
    if (!text)
        return CVD_OK;
    char choices[80] = "";
    for (*out = 0; *out < count; ++*out) {
        if (strcasecmp(text, names[*out]) == 0)
            return CVD_OK;
        const size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", names[*out]);
    }
    return cvd_fail(err, CVD_EINVAL, "the %s \"%.40s\" is none of %s", what, text, choices);
}

static cvd_status parse_preset(const char *text, cvd_preprocessing_texts *out, cvd_error *err)
{
    if (!text)
        return CVD_OK;
    const char *names[CVD_COUNT(presets)];
    for (size_t i = 0; i < CVD_COUNT(presets); i++)
        names[i] = presets[i].preset;
    int index = 0;
    CVD_TRY(parse_word(text, "preset", names, CVD_COUNT(presets), &index, err));
    *out = presets[index];
    return CVD_OK;
}

/* A number or a fraction such as 1/255. Gives what follows it, or NULL if there is none. */
static const char *read_number(const char *text, double *out)
{
    char *end;
    *out = strtod(text, &end);
    if (end != text && *end == '/')
        *out /= strtod(end + 1, &end);
    return end != text && isfinite(*out) ? end + strspn(end, " ") : NULL;
}

static bool parse_number(const char *text, double *out)
{
    const char *rest = text ? read_number(text, out) : "";
    return rest && !*rest;
}

/* One number for all channels, or one for each. channels is 0 where that is not known yet. */
static cvd_status parse_per_channel(const char *text, const char *what, int channels, double *out,
                                    cvd_error *err)
{
    if (!text)
        return CVD_OK;
    int count = 1;
    const char *rest = read_number(text, &out[0]);
    while (rest && *rest == ',' && count < CVD_COLOURS)
        rest = read_number(rest + 1, &out[count++]);
    if (!rest || *rest || count == 2)
        return cvd_fail(err, CVD_EINVAL, "the %s \"%.80s\" is not one number, or three with commas",
                        what, text);
    if (count > 1 && channels == 1)
        return cvd_fail(err, CVD_EINVAL, "the %s has three numbers, but the input has one channel",
                        what);
    for (int c = count; c < CVD_COLOURS; c++)
        out[c] = out[0];
    return CVD_OK;
}

static cvd_status parse_values(cvd_preprocessing *rule, const cvd_preprocessing_texts *texts,
                               int channels, cvd_error *err)
{
    if (!parse_number(texts->scale, &rule->scale) || rule->scale == 0)
        return cvd_fail(err, CVD_EINVAL, "the scale \"%.40s\" is not a number other than 0",
                        texts->scale);
    CVD_TRY(parse_per_channel(texts->mean, "mean", channels, rule->mean, err));
    CVD_TRY(parse_per_channel(texts->std, "std", channels, rule->std, err));
    for (int c = 0; c < CVD_COLOURS; c++) {
        if (rule->std[c] <= 0)
            return cvd_fail(err, CVD_EINVAL, "the std %g is not above 0", rule->std[c]);
        if (channels > 0 &&
            (fabs(rule->scale) * UINT8_MAX + fabs(rule->mean[c])) / rule->std[c] > FLT_MAX)
            return cvd_fail(err, CVD_EINVAL, "scale, mean and std make pixels too large for fp32");
    }
    return CVD_OK;
}

static cvd_status parse_geometry(cvd_preprocessing *rule, const cvd_preprocessing_texts *texts,
                                 cvd_error *err)
{
    const double smallest_crop = 0.1;
    double *fraction = &rule->crop_fraction, pad_value = rule->pad_value;
    if (!parse_number(texts->crop_fraction, fraction) || *fraction < smallest_crop || *fraction > 1)
        return cvd_fail(err, CVD_EINVAL, "the crop fraction \"%.40s\" is not from %g to 1",
                        texts->crop_fraction, smallest_crop);
    if (!parse_number(texts->pad_value, &pad_value) || pad_value < 0 || pad_value > UINT8_MAX ||
        pad_value != floor(pad_value))
        return cvd_fail(err, CVD_EINVAL,
                        "the pad value \"%.40s\" is not a whole number from 0 to 255",
                        texts->pad_value);
    rule->pad_value = (int)pad_value;

    /* A crop fraction implies cropping, and a pad setting padding, or they would do nothing. */
    int resize = texts->crop_fraction                   ? CVD_RESIZE_CROP
                 : texts->pad_value || texts->pad_align ? CVD_RESIZE_PAD
                                                        : (int)rule->resize;
    int interpolation = (int)rule->interpolation, order = (int)rule->order;
    int align = (int)rule->pad_align;
    CVD_TRY(
        parse_word(texts->resize, "resize rule", cvd_resize_names, CVD_RESIZE_COUNT, &resize, err));
    CVD_TRY(parse_word(texts->interpolation, "interpolation", cvd_interpolation_names,
                       CVD_INTERPOLATION_COUNT, &interpolation, err));
    CVD_TRY(parse_word(texts->channel_order, "channel order", cvd_channel_order_names,
                       CVD_CHANNEL_ORDER_COUNT, &order, err));
    CVD_TRY(parse_word(texts->pad_align, "pad alignment", cvd_pad_align_names, CVD_PAD_ALIGN_COUNT,
                       &align, err));
    rule->resize = (cvd_resize)resize;
    rule->pad_align = (cvd_pad_align)align;
    rule->interpolation = (cvd_interpolation)interpolation;
    rule->order = (cvd_channel_order)order;
    return CVD_OK;
}

static bool sets_values(const cvd_preprocessing_texts *texts)
{
    return texts->scale || texts->mean || texts->std;
}

static bool sets_geometry(const cvd_preprocessing_texts *texts)
{
    return texts->channel_order || texts->resize || texts->crop_fraction || texts->pad_value ||
           texts->pad_align || texts->interpolation;
}

cvd_status cvd_preprocessing_check(const cvd_preprocessing_texts *texts, cvd_error *err)
{
    cvd_preprocessing rule = cvd_default_preprocessing;
    CVD_TRY(parse_preset(texts->preset, &(cvd_preprocessing_texts){0}, err));
    CVD_TRY(parse_values(&rule, texts, 0, err));
    return parse_geometry(&rule, texts, err);
}

/* UINT8 tensors are normalised on the device, along the second axis. If the channels are last,
 * that only works where they are all treated alike, and the server refuses the rest. */
static void set_device_normalisation(cvd_port *port, const cvd_shape *tensor, bool by_channel)
{
    const cvd_preprocessing *rule = &port->preprocessing;
    for (int64_t i = 0; i < tensor->dims[1]; i++) {
        const int64_t c = by_channel ? i : 0;
        port->pixel_gain[i] = (float)(rule->scale / rule->std[c]);
        port->pixel_bias[i] = (float)(-rule->mean[c] / rule->std[c]);
    }
}

static void reverse_colours(double values[CVD_COLOURS])
{
    const double first = values[0];
    values[0] = values[CVD_COLOURS - 1];
    values[CVD_COLOURS - 1] = first;
}

/* Catches a mean or std that is given in pixel values while the default scale still applies. */
static cvd_status check_units(const cvd_preprocessing *rule, const cvd_preprocessing_texts *options,
                              cvd_error *err)
{
    const double brightest = rule->scale * UINT8_MAX;
    for (int c = 0; c < CVD_COLOURS; c++) {
        const bool by_mean = options->mean && fabs(rule->mean[c]) > 2 * brightest;
        if (by_mean || (options->std && rule->std[c] > 2 * brightest))
            return cvd_fail(err, CVD_EINVAL,
                            "the %s is %g, but pixels are scaled to at most %g first; if it is "
                            "in pixel values from 0 to 255, add --scale 1",
                            by_mean ? "mean" : "std", by_mean ? rule->mean[c] : rule->std[c],
                            brightest);
    }
    return CVD_OK;
}

/* frame is NULL for an input that is no picture, whose channels are all treated alike. */
static cvd_status set_values(const cvd_graph *graph, cvd_port *port, const cvd_frame *frame,
                             const cvd_preprocessing_texts *preset,
                             const cvd_preprocessing_texts *options, cvd_error *err)
{
    const cvd_preprocessing_texts values = {.scale =
                                                options->scale ? options->scale : preset->scale,
                                            .mean = options->mean ? options->mean : preset->mean,
                                            .std = options->std ? options->std : preset->std};
    if (!sets_values(&values))
        return CVD_OK;
    if (parse_values(&port->preprocessing, &values, frame ? frame->channels : 1, err))
        return preset->preset ? cvd_wrap(err, "with --preprocess %s", preset->preset) : err->status;
    if (!values.scale && !port->preprocessing.scale_given)
        CVD_TRY(check_units(&port->preprocessing, options, err));
    /* A preset's numbers belong to colours, while an option's are in the network's order. */
    const bool reordered = preset->channel_order && options->channel_order &&
                           strcasecmp(preset->channel_order, options->channel_order) != 0;
    if (reordered && !options->mean)
        reverse_colours(port->preprocessing.mean);
    if (reordered && !options->std)
        reverse_colours(port->preprocessing.std);
    set_device_normalisation(port, &graph->tensors[port->tensor].shape,
                             frame && !frame->channels_last);
    port->preprocessing.range = CVD_RANGE_GIVEN;
    port->preprocessing.given = true;
    return CVD_OK;
}

static const cvd_preprocessing_texts no_texts = {0};

/* An input that is declared as UINT8 takes 0 to 255, whatever a preset says of floats. */
static cvd_status set_picture(const cvd_graph *graph, cvd_port *port, const cvd_frame *frame,
                              const cvd_preprocessing_texts *preset,
                              const cvd_preprocessing_texts *options, cvd_error *err)
{
    CVD_TRY(set_values(graph, port, frame, port->type == CVD_TYPE_UINT8 ? &no_texts : preset,
                       options, err));
    CVD_TRY(parse_geometry(&port->preprocessing, preset, err));
    port->preprocessing.given = true;
    return parse_geometry(&port->preprocessing, options, err);
}

static bool takes_pictures(const cvd_graph *graph)
{
    cvd_frame frame;
    for (const cvd_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++)
        if (cvd_port_frame(port, &frame))
            return true;
    return false;
}

cvd_status cvd_preprocessing_apply(cvd_graph *graph, const cvd_preprocessing_texts *texts,
                                   cvd_error *err)
{
    if (!texts->preset && !sets_values(texts) && !sets_geometry(texts))
        return CVD_OK;
    cvd_preprocessing_texts preset = {0};
    CVD_TRY(parse_preset(texts->preset, &preset, err));
    /* Presets that neither crop nor pad are plain ranges, which suit any array of bytes. */
    const bool is_range = preset.resize != NULL, has_pictures = takes_pictures(graph);
    if (!has_pictures && (sets_geometry(texts) || (preset.preset && !is_range)))
        return cvd_fail(
            err, CVD_EINVAL,
            "preprocessing options are given, but no input is a grey or colour picture");
    for (cvd_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++) {
        cvd_frame frame;
        cvd_status status = CVD_OK;
        if (!cvd_type_holds_pixels(port->type))
            continue;
        if (cvd_port_frame(port, &frame))
            status = set_picture(graph, port, &frame, &preset, texts, err);
        else if (port->preprocessing.range == CVD_RANGE_UNKNOWN)
            status = set_values(graph, port, NULL, is_range ? &preset : &no_texts,
                                has_pictures ? &no_texts : texts, err);
        else if (!has_pictures && sets_values(texts))
            status = cvd_fail(err, CVD_EINVAL,
                              "--scale, --mean or --std is given, but it is no "
                              "grey or colour picture, and has a range of its own");
        if (status != CVD_OK)
            return cvd_wrap(err, "input %s", port->name);
    }
    return CVD_OK;
}

typedef struct {
    char text[32];
} number_text;

static cvd_status get_number_text(const cJSON *input, const char *key, number_text *room,
                                  const char **out, cvd_error *err)
{
    double value = 0;
    CVD_TRY(cvd_json_get_number(input, key, &value, err));
    snprintf(room->text, sizeof room->text, "%.16g", value);
    *out = cvd_json_find(input, key) ? room->text : NULL;
    return CVD_OK;
}

cvd_status cvd_preprocessing_read_keys(cvd_preprocessing *rule, const cJSON *input, cvd_error *err)
{
    cvd_preprocessing_texts texts = {0};
    number_text fraction, pad_value;
    CVD_TRY(cvd_json_get_string(input, "channel_order", &texts.channel_order, err));
    CVD_TRY(cvd_json_get_string(input, "resize", &texts.resize, err));
    CVD_TRY(cvd_json_get_string(input, "pad_align", &texts.pad_align, err));
    CVD_TRY(cvd_json_get_string(input, "interpolation", &texts.interpolation, err));
    CVD_TRY(get_number_text(input, "crop_fraction", &fraction, &texts.crop_fraction, err));
    CVD_TRY(get_number_text(input, "pad_value", &pad_value, &texts.pad_value, err));
    rule->given = sets_geometry(&texts) || rule->range == CVD_RANGE_GIVEN;
    return parse_geometry(rule, &texts, err);
}
