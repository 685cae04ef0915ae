/* safetensors.h: named tensors in a file. One thread at a time. */
#pragma once

#include "base/error.h"
#include "graph/shape.h"

typedef struct cvd_safetensors cvd_safetensors;
typedef struct cvd_stored_tensor cvd_stored_tensor; /* lives as long as its file */

/* Checks the header, and that every tensor lies inside the file. The caller owns *out. */
cvd_status cvd_safetensors_open(cvd_safetensors **out, const char *path, cvd_error *err);
void cvd_safetensors_close(cvd_safetensors *file); /* accepts NULL */

void cvd_safetensors_allow_non_finite(cvd_safetensors *file);

/* Finds a tensor of floats with this shape. An optional one that is absent gives NULL. */
cvd_status cvd_safetensors_find(cvd_safetensors *file, const char *name, const cvd_shape *shape,
                                bool optional, const cvd_stored_tensor **out, cvd_error *err);

/* Reads and converts all its elements. Fails on infinity and NaN, unless the file allows them, and
 * if the file has changed since it was opened. */
cvd_status cvd_safetensors_read(const cvd_stored_tensor *tensor, float *out, cvd_error *err);

/* How many tensors of floats were never found; if any, *example is the name of one. */
size_t cvd_safetensors_unused(const cvd_safetensors *file, const char **example);
