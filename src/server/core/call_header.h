/* call_header.h: an inference's tensors, first as a codec describes them and then as checked
 * against the model. It knows no wire format. Errors use the field names of
 * the KServe protocol, which are the same on every transport. */
#pragma once

#include "engine/output.h"
#include "server/core/checkpoint.h"
#include "server/core/shared_memory.h"

/* Elements that came inside the message's own structure, such as JSON's `data`. */
typedef struct {
    cvd_shape nesting; /* the lengths of nested arrays, outermost first */
    int64_t count;
    /* The elements as floats, as integers or as both. Types wider than 8 bits need the integers.
     * Both are NULL if there were too many to keep. */
    const float *numbers;
    const int64_t *integers;
    /* The positions, from 1, of the first element that is no whole number of 64 bits, which
     * rounding to a float may hide, and of the first that is `true` or `false`. 0 if there is none.
     */
    int64_t first_fraction, first_truth;
    /* How many of the elements are strings, and those laid out as in a raw BYTES tensor. */
    int64_t string_count;
    const char *strings;
    size_t string_bytes;
} cvd_tensor_contents;

/* Descriptors hold what the client said, unchecked. All that they point to is borrowed. */
typedef struct {
    const char *name, *datatype;
    cvd_shape shape;
    /* The elements must come in one of three ways: as contents, as raw bytes, or from a place. */
    bool has_contents, is_raw;
    cvd_tensor_contents contents;
    int64_t raw_bytes;
    cvd_shared_place place;
} cvd_input_descriptor;

typedef struct {
    const char *name;
    bool binary;
    int64_t classes;
    cvd_shared_place place;
} cvd_output_descriptor;

typedef struct {
    const char *id;                /* may be NULL */
    uint64_t timeout_us, priority; /* 0 if not sent */
    const cvd_input_descriptor *inputs;
    const cvd_output_descriptor *outputs;
    int input_count, output_count; /* no outputs stands for all of them */
    bool binary_outputs;           /* for that case */
} cvd_call_descriptor;

typedef struct {
    int port; /* index among the graph's inputs */
    cvd_type type;
    bool channels_last;
    int64_t elements;     /* over all rows */
    const float *numbers; /* these two are the descriptor's, until writing starts */
    const int64_t *integers;
    int64_t raw_bytes;
    cvd_shared_place place;
    /* A BYTES tensor has files in place of elements, and they are decoded to `type`. */
    int64_t file_count;
    cvd_text files; /* each after its length in four little-endian bytes */
} cvd_sent_input;

typedef struct {
    int port; /* index among the graph's outputs */
    bool binary;
    int64_t classes; /* how many of the best to name; 0 for the tensor itself */
    cvd_shared_place place;
} cvd_wanted_output;

/* Receives each input's bytes, in order. A piece may end inside an element. */
typedef void cvd_input_writer(void *context, int port, size_t offset_bytes, const void *bytes,
                              size_t count);

typedef struct {
    const cvd_model *model; /* the one of its shapes that the tensors have */
    /* If requests choose the sizes, those of each input, and otherwise NULL. `model` is then the
     * first shape until the call has one for them. */
    cvd_shape *sizes;
    char *id; /* NULL if none was sent */
    int rows;
    int64_t timeout_us;
    uint64_t priority;
    cvd_sent_input *inputs; /* each of the graph's once, in the order sent */
    cvd_wanted_output *outputs;
    int input_count, output_count;
    bool has_files;
    cvd_checkpoint checkpoint; /* consulted while a long reply is written */

    cvd_input_writer *write;
    void *context;
    int next_input;            /* the first whose raw bytes are not yet whole */
    int64_t next_offset_bytes; /* how many of them have come */
    int64_t written_bytes;     /* of all inputs, with the files that are kept here */
} cvd_call_header;

/* Fills a zeroed header, which the caller frees whether this succeeds or not. */
cvd_status cvd_call_header_fill(cvd_call_header *out, const cvd_call_descriptor *descriptor,
                                const cvd_model *model, int max_batch, cvd_error *err);
void cvd_call_header_free(cvd_call_header *header); /* may be repeated */

/* Checks that outputs of this graph fit their shared memory, so a mistake costs no inference. A
 * counted output needs only the room for its real size, which the second function checks. */
cvd_status cvd_call_header_check_places(const cvd_call_header *header, const cvd_graph *graph,
                                        cvd_error *err);
cvd_status cvd_check_place_size(const cvd_shared_place *place, int64_t needed_bytes,
                                cvd_error *err);

/* Writes the inputs that came as contents, after which the descriptors are no longer needed. */
void cvd_call_header_start_writing(cvd_call_header *header, cvd_input_writer *write, void *context);
/* Passes raw bytes on without copying them, or keeps them if they are files. Bytes past the last
 * tensor are dropped. */
void cvd_call_header_write(cvd_call_header *header, const char *bytes, size_t count);

/* The index of the port of that name. role is "input" or "output". */
cvd_status cvd_find_port(const char *name, const char *role, const cvd_port *ports, int count,
                         int *out, cvd_error *err);
/* Of all inputs together, in the model's largest shape and batch. */
int64_t cvd_max_input_elements(const cvd_model *model, int max_batch);

/* Checks that the contents are as many as the shape has and fit the input's type, and takes them.
 */
cvd_status cvd_input_take_contents(cvd_sent_input *input, const cvd_tensor_contents *contents,
                                   const cvd_shape *shape, cvd_error *err);
