/* folder.h: the JPEG, PNG and .npy files in and below a folder, as rows of a graph's inputs.
 * For a graph of several inputs, each has a folder of its own name in it. */
#pragma once

#include "base/text.h"
#include "graph/graph.h"

typedef struct {
    float *inputs[CVD_MAX_PORTS]; /* by input: dense rows, one after another */
    /* By input: where each row that was read starts, in words for a message. Each ends with a NUL.
     */
    cvd_text origins[CVD_MAX_PORTS];
    int rows;
    bool has_pixels; /* some file went through the preprocessing */
} cvd_sample_folder;

/* Takes up to most_rows, evenly spread over all that the files hold, in the order of their paths.
 * Hidden files and those with other extensions are passed over. The caller frees *out, after a
 * failure too. */
cvd_status cvd_sample_folder_read(cvd_sample_folder *out, const char *folder,
                                  const cvd_graph *graph, int most_rows, cvd_error *err);
void cvd_sample_folder_free(cvd_sample_folder *samples);
