/* tensor_spec.h: one of an infer request's `inputs` or `outputs`, checked against its port. */
#pragma once

#include "graph/graph.h"
#include "server/core/shared_memory.h"
#include "server/kserve/json_stream.h"

#include <cJSON.h>

typedef struct {
    int port; /* index among the graph's inputs */
    cvd_dtype type;
    bool channels_last;
    int64_t elements;     /* over all rows */
    const float *numbers; /* borrowed from the scanner; NULL for a binary tensor */
    cvd_shared_place place;
    /* A BYTES tensor has files in place of elements, and they are decoded to FP32. */
    int64_t file_count, binary_file_bytes;
    cvd_text files; /* as in a binary tensor */
} cvd_sent_input;

typedef struct {
    int port; /* index among the graph's outputs */
    bool binary;
    int64_t classes; /* how many of the best to name; 0 for the tensor itself */
    cvd_shared_place place;
} cvd_wanted_output;

/* What the tensors of one request have in common. */
typedef struct {
    const cvd_json_stream *scanner;
    const cvd_graph *graph;
    int max_batch;
    int rows; /* 0 until an input has been read */
} cvd_spec_reader;

/* The index of the port that the tensor names. role is "input" or "output". */
cvd_status cvd_spec_find_port(const cJSON *tensor, const char *role, const cvd_port *ports,
                              int count, int *out, cvd_error *err);

/* Both take a struct whose `port` is set. The caller frees its region's name and its files, whether
 * they succeed or not. Outputs are read after the inputs, and `binary` holds their default. */
cvd_status cvd_spec_read_input(cvd_spec_reader *reader, const cJSON *tensor, cvd_sent_input *input,
                               cvd_error *err);
cvd_status cvd_spec_read_output(const cvd_spec_reader *reader, const cJSON *tensor,
                                cvd_wanted_output *output, cvd_error *err);

/* Reads only an input's port, type and shape. False for files, which are fitted to any shape, and
 * for a tensor that reading will refuse. */
bool cvd_spec_states_shape(const cJSON *tensor, const cvd_graph *graph, cvd_sent_input *input,
                           cvd_shape *sent);
/* Whether the port takes that shape. Sets `channels_last`. */
bool cvd_spec_fits(const cvd_port *port, const cvd_shape *sent, cvd_sent_input *input);

/* The type that metadata gives the input, and that a raw request has. */
static inline cvd_dtype cvd_input_type(const cvd_port *input)
{
    return input->integer ? CVD_U8 : input->declared.half ? CVD_F16 : CVD_F32;
}

/* The protocol's name for a type that requests may have. */
const char *cvd_datatype_name(cvd_dtype type);

static inline int64_t cvd_sent_input_bytes(const cvd_sent_input *input)
{
    return input->elements * (int64_t)cvd_dtype_bytes(input->type) + input->binary_file_bytes;
}

/* Of the tensor itself, over that many rows. */
static inline int64_t cvd_output_bytes(const cvd_port *port, int rows)
{
    const size_t width =
        port->integer ? sizeof(int64_t) : cvd_dtype_bytes(port->declared.half ? CVD_F16 : CVD_F32);
    return rows * cvd_shape_elements(&port->shape) * (int64_t)width;
}
