/* onnx.h: imports an ONNX file as a graph. docs/reference/onnx.md lists what is supported. */
#pragma once

#include "formats/load.h"

/* Whether the file is to be read as ONNX: by its extension, or else by its first bytes. */
bool cvd_onnx_is_model(const char *path);

/* A parsed file, from which graphs of any size are built. One thread at a time uses it. */
typedef struct cvd_onnx_source cvd_onnx_source;

/* The caller closes *out, after a failure too. */
cvd_status cvd_onnx_open(cvd_onnx_source **out, const char *path, cvd_error *err);
void cvd_onnx_close(cvd_onnx_source *source); /* accepts NULL */

/* On success the caller owns *out, which is not yet optimised. A model whose batch axis is open but
 * whose rows might meet is given a fixed batch of 1, with a warning in the log. */
cvd_status cvd_onnx_build(cvd_graph **out, cvd_onnx_source *source, const cvd_load_options *options,
                          cvd_error *err);

/* The same for other sizes of the last graph that cvd_onnx_build gave, whose batching it keeps
 * where it can. It logs nothing. Deferred filters are as in cvd_layer.origin. */
cvd_status cvd_onnx_build_sized(cvd_graph **out, cvd_onnx_source *source, const cvd_shape *sizes,
                                bool defers_filters, cvd_error *err);

/* The inputs as the file and the options size them. */
typedef struct {
    int count;
    const char *names[CVD_MAX_PORTS]; /* they live as long as the source */
    cvd_shape shapes[CVD_MAX_PORTS];  /* dims[0] is CVD_BATCH where that axis is open */
    cvd_type types[CVD_MAX_PORTS];
    bool lacks_sizes[CVD_MAX_PORTS];
} cvd_onnx_inputs;

enum { CVD_OPEN_SIZE = -2, CVD_UNKNOWN_RANK = -1 };

/* False if the inputs are faulty, which cvd_onnx_build then reports. */
bool cvd_onnx_list_inputs(cvd_onnx_inputs *out, cvd_onnx_source *source,
                          const cvd_load_options *options);
/* Gives common sizes that the graph takes to the inputs that lack them. False if it finds none. */
bool cvd_onnx_find_sizes(cvd_onnx_inputs *inputs, cvd_onnx_source *source);
/* The axis of an input that probably counts channels, or 0. `sized` has no open sizes. */
int cvd_onnx_channel_axis(const cvd_shape *declared, const cvd_shape *sized);
