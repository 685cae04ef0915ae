/* preprocessing.h: how a photograph becomes a network's input. Plain data. */
#pragma once

#include "graph/shape.h"

typedef enum {
    CVD_RESIZE_STRETCH, /* to the input's size, whatever that does to the proportions */
    CVD_RESIZE_CROP,    /* to cover the input's size over crop_fraction; the middle is kept */
    CVD_RESIZE_PAD,     /* to fit inside the input, with pad_value around it */
    CVD_RESIZE_NONE,    /* any other size is refused */
    CVD_RESIZE_COUNT
} cvd_resize;

typedef enum {
    CVD_INTERPOLATE_BILINEAR,
    CVD_INTERPOLATE_BICUBIC,
    CVD_INTERPOLATE_LANCZOS,
    CVD_INTERPOLATION_COUNT
} cvd_interpolation;

/* Where CVD_RESIZE_PAD puts the picture: in the middle, or in the top left corner. */
typedef enum { CVD_ALIGN_CENTER, CVD_ALIGN_CORNER, CVD_PAD_ALIGN_COUNT } cvd_pad_align;

/* Where an input's scale, mean and std come from. */
typedef enum {
    CVD_RANGE_DEFAULT, /* the model's format, or the input's type */
    CVD_RANGE_GIVEN,   /* a preset, an option or a key */
    CVD_RANGE_UNKNOWN  /* nowhere, so the input takes no pixels */
} cvd_pixel_range;

typedef enum { CVD_ORDER_RGB, CVD_ORDER_BGR, CVD_CHANNEL_ORDER_COUNT } cvd_channel_order;

/* The names that settings and replies use. */
extern const char *const cvd_resize_names[CVD_RESIZE_COUNT];
extern const char *const cvd_interpolation_names[CVD_INTERPOLATION_COUNT];
extern const char *const cvd_pad_align_names[CVD_PAD_ALIGN_COUNT];
extern const char *const cvd_channel_order_names[CVD_CHANNEL_ORDER_COUNT];

enum { CVD_COLOURS = 3 };

typedef struct {
    bool given;          /* some field comes from a setting, and not from the defaults */
    bool scale_given;    /* by the model's file */
    bool channels_first; /* a mean or std was given along the second axis */
    bool channels_last;  /* a configuration says so, whatever the second axis could be */
    bool keeps_size;     /* the input's size follows the photograph's, so it is not enlarged */
    cvd_resize resize;
    cvd_interpolation interpolation;
    double crop_fraction;
    int pad_value;
    cvd_pad_align pad_align;
    cvd_channel_order order;
    cvd_pixel_range range;
    double scale, mean[CVD_COLOURS], std[CVD_COLOURS]; /* in the network's channel order */
} cvd_preprocessing;

extern const cvd_preprocessing cvd_default_preprocessing;

/* An input, seen as a picture. */
typedef struct {
    int channels, height, width;
    bool channels_last;
} cvd_frame;

/* False unless the shape is [N, C, H, W] or else [N, H, W, C], with 1 or 3 channels. */
bool cvd_frame_of(const cvd_shape *shape, const cvd_preprocessing *rule, cvd_frame *out);
