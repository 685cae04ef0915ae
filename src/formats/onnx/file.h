/* file.h: an ONNX file's messages, and its tensors as constants. One thread at a time. */
#pragma once

#include "base/file.h"
#include "graph/build/builder.h"

#include <onnx.pb-c.h>

/* A file of external data that has been read from. */
struct cvd_data_file {
    struct cvd_data_file *next;
    const char *location;
    uint64_t version;
    size_t bytes_read;
};

typedef struct {
    const char *path;
    uint64_t version;
    size_t bytes;       /* with the external data that has been read */
    Onnx__Model *model; /* it has a graph */
    int opset;          /* of the default domain */
    struct cvd_data_file *data_files;
    int64_t parser_bytes_left;
} cvd_onnx_file;

/* Fills a zeroed *file, which the caller closes even after a failure. It keeps `path`. */
cvd_status cvd_onnx_file_open(cvd_onnx_file *file, const char *path, cvd_error *err);
void cvd_onnx_file_close(cvd_onnx_file *file);

/* Parses the graph that an attribute holds, and frees its bytes. The caller owns *out. */
cvd_status cvd_onnx_parse_subgraph(cvd_onnx_file *file, Onnx__Attribute *attribute,
                                   Onnx__Graph **out, cvd_error *err);
/* Leaves *opset as it is if the list does not name the default domain. */
cvd_status cvd_onnx_find_opset(Onnx__OperatorSet *const *sets, size_t count, int *opset,
                               cvd_error *err);

/* Reads that many bytes of a tensor's external data, which makes them its raw data. Their file must
 * be in the model's folder. */
cvd_status cvd_onnx_read_external(cvd_onnx_file *file, Onnx__Tensor *tensor, size_t bytes,
                                  cvd_error *err);

/* Fails if the model has external data and one of its files has changed since it was first read,
 * because the parts may then be of different models. */
cvd_status cvd_onnx_check_versions(const cvd_onnx_file *file, cvd_error *err);

/* The builder must not outlive the file. */
cvd_array *cvd_onnx_constant(cvd_builder *b, cvd_onnx_file *file, Onnx__Tensor *tensor);

enum {
    CVD_ONNX_UINT8 = 2,
    CVD_ONNX_INT8 = 3,
    CVD_ONNX_BOOL = 9,
    CVD_ONNX_FLOAT16 = 10,
    CVD_ONNX_BFLOAT16 = 16,
    CVD_ONNX_E4M3 = 17
};

#define CVD_ONNX_USE_8_BITS "; quantise the model to INT8, UINT8 or FLOAT8E4M3FN"

typedef struct {
    const char *name;
    bool supported; /* E4M3 does not count as supported, though a constant may be that */
    cvd_type type;
    cvd_host_type raw; /* how raw data holds it */
} cvd_onnx_type;

/* Describes any number that a file gives as a data type. */
cvd_onnx_type cvd_onnx_type_of(int64_t data_type);

/* A string field, which is NULL where the file leaves it out. */
static inline const char *cvd_onnx_text(const char *field)
{
    return field ? field : "";
}

bool cvd_onnx_is_default_domain(const char *domain);
