/* The readers of .npy, JPEG and PNG files, and the fitting of what they give to an input.
 * run.sh starts it from files of each format. */
#include "fuzz.h"

#include "base/arith.h"
#include "formats/samples/sample.h"

#include <assert.h>
#include <stdlib.h>

enum { MOST_ITEMS = 2 };

static const struct {
    cvd_shape shape;
    cvd_resize resize;
    cvd_interpolation interpolation;
} inputs[] = {
    {{4, {CVD_BATCH, 3, 4, 6}}, CVD_RESIZE_CROP, CVD_INTERPOLATE_BICUBIC},
    {{4, {CVD_BATCH, 4, 6, 3}}, CVD_RESIZE_PAD, CVD_INTERPOLATE_LANCZOS},
    {{4, {CVD_BATCH, 1, 4, 4}}, CVD_RESIZE_STRETCH, CVD_INTERPOLATE_BILINEAR},
    {{2, {CVD_BATCH, 6}}, CVD_RESIZE_NONE, CVD_INTERPOLATE_BILINEAR},
};

static const cvd_graph *get_graph(void)
{
    static cvd_graph *graph;
    cvd_error err;
    if (graph)
        return graph;
    if (cvd_graph_create(&graph, true, &err))
        abort();
    for (size_t i = 0; i < CVD_COUNT(inputs); i++) {
        int tensor;
        if (cvd_graph_add_input(graph, (char[]){(char)('a' + i), 0}, &inputs[i].shape, &tensor,
                                &err))
            abort();
        graph->inputs[i].preprocessing.resize = inputs[i].resize;
        graph->inputs[i].preprocessing.interpolation = inputs[i].interpolation;
    }
    return graph;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int input = 0; input < (int)CVD_COUNT(inputs); input++) {
        cvd_sample sample = {0};
        cvd_error err = {0};
        if (cvd_sample_read(&sample, get_graph(), input, MOST_ITEMS, data, size, &err))
            assert(err.text[0]);
        else
            assert(sample.values && sample.items >= 1 && sample.items <= MOST_ITEMS);
        cvd_sample_free(&sample);
    }
    return 0;
}
