/* sampling.h: the kernels of grid_sample and roi_align. An item is a run of one point's or bin's
 * channels, which share the work of finding the pixels to read and their weights. */
#pragma once

#include "backend/portable/indexing/lines.h"

#include <math.h>

enum { CVD_CHANNEL_RUN = 16 };

typedef struct {
    cvd_flat_tensor maps, output;
    int64_t runs; /* in a pixel */
    cvd_activation activation;
} cvd_sampled_maps;

typedef struct {
    int64_t pixel, channel;
    int length;
} cvd_channel_run;

CVD_EVERYWHERE cvd_channel_run cvd_run_of(const cvd_sampled_maps *a, int64_t item)
{
    const int64_t pixel = cvd_quotient(item, a->runs);
    const int64_t channel = (item - pixel * a->runs) * CVD_CHANNEL_RUN;
    const int64_t left = a->maps.channels - channel;
    const cvd_channel_run run = {pixel, channel,
                                 left < CVD_CHANNEL_RUN ? (int)left : (int)CVD_CHANNEL_RUN};
    return run;
}

/* Loops over a run have a constant length, so a GPU keeps the sums in registers. */
CVD_EVERYWHERE void cvd_run_add(const cvd_sampled_maps *a, cvd_channel_run run, int64_t pixel,
                                float weight, float *sums)
{
    const int64_t from = pixel * a->maps.pitch + run.channel;
    if (a->maps.type == CVD_F32 && run.length == CVD_CHANNEL_RUN) {
        for (int c = 0; c < CVD_CHANNEL_RUN; c++)
            sums[c] += weight * ((const float *)a->maps.d_data)[from + c];
        return;
    }
    for (int c = 0; c < CVD_CHANNEL_RUN; c++)
        if (c < run.length)
            sums[c] += weight * cvd_read_float(a->maps.d_data, a->maps.type, from + c);
}

CVD_EVERYWHERE void cvd_run_put(const cvd_sampled_maps *a, cvd_channel_run run, const float *values,
                                float factor)
{
    const int64_t to = cvd_flat_offset(&a->output, run.pixel * a->maps.channels + run.channel);
    if (a->output.type == CVD_F32 && run.length == CVD_CHANNEL_RUN &&
        a->activation == CVD_ACTIVATION_NONE) {
        for (int c = 0; c < CVD_CHANNEL_RUN; c++)
            ((float *)a->output.d_data)[to + c] = values[c] * factor;
        return;
    }
    for (int c = 0; c < CVD_CHANNEL_RUN; c++)
        if (c < run.length)
            cvd_write_float(a->output.d_data, a->output.type, to + c, values[c] * factor,
                            a->activation);
}

typedef struct {
    cvd_items items;
    cvd_sampled_maps sampled;
    cvd_flat_tensor grid;
    cvd_grid_sample sample;
    int64_t points; /* of one map */
} cvd_grid_sample_args;

cvd_portable_bind cvd_grid_sample_bind;

/* The pixels that one axis contributes, without those that padding makes 0. */
typedef struct {
    int count, pixels[4];
    float weights[4];
} cvd_axis_taps;

/* -1 stands for a zero. */
CVD_EVERYWHERE int cvd_padded_pixel(const cvd_grid_sample *sample, int at, int size)
{
    if (at >= 0 && at < size)
        return at;
    if (sample->padding == CVD_PAD_ZEROS)
        return -1;
    if (sample->padding == CVD_PAD_BORDER || size == 1)
        return at < 0 ? 0 : size - 1;
    const int64_t repeats_edge = sample->coordinates == CVD_UNIT_EDGES;
    const int64_t period = 2 * (size - 1 + repeats_edge), phase = (at % period + period) % period;
    return (int)(phase < size ? phase : period - repeats_edge - phase);
}

CVD_EVERYWHERE cvd_axis_taps cvd_taps_at(const cvd_grid_sample *sample, float given, int size)
{
    const float farthest = 0x1p30F;
    float place = sample->coordinates == CVD_IN_PIXELS    ? given
                  : sample->coordinates == CVD_UNIT_EDGES ? ((given + 1) * (float)size - 1) / 2
                                                          : (given + 1) / 2 * (float)(size - 1);
    place = place > farthest ? farthest : place > -farthest ? place : -farthest;
    const bool nearest = sample->interpolation == CVD_SAMPLE_NEAREST;
    const bool cubic = sample->interpolation == CVD_SAMPLE_CUBIC;
    const int whole = (int)place, below = whole - ((float)whole > place);
    const int first = nearest ? (int)rintf(place) : below - cubic;
    const float fraction = place - (float)below;
    cvd_axis_taps taps = {0, {0}, {0}};
    for (int t = 0; t < (nearest ? 1 : cubic ? 4 : 2); t++) {
        const float d = fabsf(fraction - (float)(t - cubic));
        taps.pixels[taps.count] = cvd_padded_pixel(sample, first + t, size);
        taps.weights[taps.count] = nearest  ? 1
                                   : !cubic ? 1 - d
                                   : d <= 1 ? (1.25F * d - 2.25F) * d * d + 1
                                            : -0.75F * (d - 1) * (d - 2) * (d - 2);
        taps.count += taps.pixels[taps.count] >= 0;
    }
    return taps;
}

CVD_EVERYWHERE void cvd_grid_sample_item(const cvd_grid_sample_args *a, int64_t item)
{
    const cvd_channel_run run = cvd_run_of(&a->sampled, item);
    const int *sizes = a->sample.sizes;
    const cvd_axis_taps absent = {1, {0}, {1}};
    cvd_axis_taps taps[CVD_MAX_SAMPLED_AXES] = {absent, absent, absent};
    float sums[CVD_CHANNEL_RUN] = {0}, factor = 1;
    for (int axis = 0; axis < CVD_MAX_SAMPLED_AXES && axis < a->grid.channels; axis++) {
        const float given =
            cvd_read_float(a->grid.d_data, a->grid.type, run.pixel * a->grid.pitch + axis);
        taps[axis] = cvd_taps_at(&a->sample, given, sizes[axis]);
        factor = given == given ? factor : given; /* NaN is kept */
    }
    const int64_t map = cvd_quotient(run.pixel, a->points);
    for (int z = 0; z < taps[2].count; z++) {
        for (int y = 0; y < taps[1].count; y++) {
            const int64_t line =
                (map * sizes[2] + taps[2].pixels[z]) * sizes[1] + taps[1].pixels[y];
            const float weight = taps[2].weights[z] * taps[1].weights[y];
            for (int x = 0; x < taps[0].count; x++)
                cvd_run_add(&a->sampled, run, line * sizes[0] + taps[0].pixels[x],
                            weight * taps[0].weights[x], sums);
        }
    }
    cvd_run_put(&a->sampled, run, sums, factor);
}

typedef struct {
    cvd_items items;
    cvd_sampled_maps sampled;
    cvd_flat_tensor boxes, indices;
    cvd_roi_align align;
    int64_t boxes_per_row;
} cvd_roi_align_args;

cvd_portable_bind cvd_roi_align_bind;

/* The samples of a bin along one axis. Only those from `first` to `end` can be inside the map, and
 * visiting no others bounds the time that a huge box takes. */
typedef struct {
    double start, length, before, in_box;
    int64_t count, first, end;
    int size;
} cvd_bin_samples;

CVD_EVERYWHERE cvd_bin_samples cvd_samples_of(const cvd_roi_align_args *a, int64_t box, int axis,
                                              int64_t bin)
{
    const cvd_roi_align *align = &a->align;
    const float shift = align->aligned ? 0.5F : 0, bins = (float)align->bins[axis];
    const float start = cvd_flat_float(&a->boxes, 4 * box + axis) * align->scale - shift;
    const float end = cvd_flat_float(&a->boxes, 4 * box + 2 + axis) * align->scale - shift;
    const float length = align->aligned || !(end - start < 1) ? end - start : 1;
    const float wanted = align->samples ? (float)align->samples : ceilf(length / bins);
    const int64_t count = cvd_truncate(fminf(fmaxf(wanted, 0), 0x1p30F));
    cvd_bin_samples samples = {
        start, length, (double)bin * (double)count, (double)bins * (double)count, count,
        0,     count,  align->sizes[axis]};
    if (count > 2 && !align->samples) { /* and so they lie at least half a pixel apart */
        const double per_pixel = samples.in_box / length;
        const double first = (-1 - samples.start) * per_pixel - samples.before - 2;
        samples.first = cvd_truncate(fmin(fmax(first, 0.0), (double)count));
        const int64_t enough = samples.first + 2 * (int64_t)samples.size + 8;
        samples.end = enough < count ? enough : count;
    }
    return samples;
}

/* It has no taps if the sample is outside the map. */
CVD_EVERYWHERE cvd_axis_taps cvd_sample_taps(const cvd_bin_samples *samples, int64_t i)
{
    const double steps = samples->before + (double)i + 0.5;
    double place = samples->start + steps * samples->length / samples->in_box;
    const int last = samples->size - 1, count = place >= -1 && place <= samples->size ? 2 : 0;
    place = place > last ? last : place > 0 ? place : 0;
    const int below = (int)place;
    const float fraction = (float)(place - below);
    const cvd_axis_taps taps = {count, {below, below + (below < last)}, {1 - fraction, fraction}};
    return taps;
}

CVD_EVERYWHERE void cvd_roi_take(const cvd_roi_align_args *a, cvd_channel_run run, int64_t pixel,
                                 float weight, float *results)
{
    if (!a->align.max) {
        cvd_run_add(&a->sampled, run, pixel, weight, results);
        return;
    }
    float terms[CVD_CHANNEL_RUN] = {0};
    cvd_run_add(&a->sampled, run, pixel, weight, terms);
    for (int c = 0; c < CVD_CHANNEL_RUN; c++)
        results[c] = terms[c] > results[c] || terms[c] != terms[c] ? terms[c] : results[c];
}

CVD_EVERYWHERE void cvd_roi_align_item(const cvd_roi_align_args *a, int64_t item)
{
    const cvd_roi_align *align = &a->align;
    const cvd_channel_run run = cvd_run_of(&a->sampled, item);
    const int64_t line = cvd_quotient(run.pixel, align->bins[0]);
    const int64_t box = cvd_quotient(line, align->bins[1]);
    const int64_t index = cvd_flat_integer(&a->indices, box);
    const cvd_bin_samples across = cvd_samples_of(a, box, 0, run.pixel - line * align->bins[0]);
    const cvd_bin_samples down = cvd_samples_of(a, box, 1, line - box * align->bins[1]);
    const int64_t count = across.count * down.count;
    float results[CVD_CHANNEL_RUN] = {0};
    if (index < 0 || index >= align->maps || count == 0) {
        cvd_run_put(&a->sampled, run, results, 1);
        return;
    }
    for (int c = 0; align->max && c < CVD_CHANNEL_RUN; c++)
        results[c] = -INFINITY;
    const int64_t top = (cvd_quotient(box, a->boxes_per_row) * align->maps + index) * down.size;
    int64_t inside = 0;
    for (int64_t j = down.first; j < down.end; j++) {
        const cvd_axis_taps y = cvd_sample_taps(&down, j);
        for (int64_t i = across.first; y.count && i < across.end; i++) {
            const cvd_axis_taps x = cvd_sample_taps(&across, i);
            inside += x.count > 0;
            for (int corner = 0; x.count && corner < 4; corner++)
                cvd_roi_take(a, run,
                             (top + y.pixels[corner / 2]) * across.size + x.pixels[corner % 2],
                             y.weights[corner / 2] * x.weights[corner % 2], results);
        }
    }
    for (int c = 0; align->max && inside < count && c < CVD_CHANNEL_RUN; c++)
        results[c] = results[c] < 0 ? 0 : results[c];
    cvd_run_put(&a->sampled, run, results, align->max ? 1 : 1 / (float)count);
}
