/* file.h: a sample's file, of which only the parts that are wanted are read. An array may
 * hold a whole data set, and be larger than memory. */
#pragma once

#include "base/file.h"

typedef struct {
    cvd_file source;
    uint8_t *bytes; /* room for the whole file; what has not been read takes no memory */
    size_t length;
    bool whole;
} cvd_sample_file;

/* Reads enough for cvd_sample_count_items into a zeroed *file, which the caller closes even after a
 * failure. */
cvd_status cvd_sample_file_open(cvd_sample_file *file, const char *path, cvd_error *err);
void cvd_sample_file_close(cvd_sample_file *file); /* accepts a zeroed one */

/* Reads enough for cvd_sample_read_item. `items` is what cvd_sample_count_items gives. */
cvd_status cvd_sample_file_fetch(cvd_sample_file *file, int64_t item, int64_t items,
                                 cvd_error *err);
