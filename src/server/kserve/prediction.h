/* prediction.h: one inference from image or .npy files, for the predict route and `convd run`.
 * Create it, add the files, finish it, fill requests from it, and encode their outputs.
 * One thread at a time uses it. */
#pragma once

#include "engine/request.h"
#include "server/core/call_header.h"
#include "tasks/classify.h"

typedef struct cvd_prediction cvd_prediction;

enum { CVD_DEFAULT_TOP = -1 };

/* top is how many classes to name, 0 for the tensors, or CVD_DEFAULT_TOP for a few classes if the
 * model is a classifier and else the tensors. The model must outlive *out. Of its shapes, each
 * input's first file chooses. */
cvd_status cvd_prediction_create(cvd_prediction **out, const cvd_model *model, int max_rows,
                                 int64_t top, cvd_error *err);
void cvd_prediction_destroy(cvd_prediction *prediction); /* accepts NULL */

/* The checkpoint is passed before each file is decoded, and while a long reply is written. */
void cvd_prediction_set_checkpoint(cvd_prediction *prediction, cvd_checkpoint checkpoint);

/* Decodes the file, and keeps none of its bytes. Its name may be empty. After a failure the
 * prediction can only be destroyed. */
cvd_status cvd_prediction_add_file(cvd_prediction *prediction, int input, const char *name,
                                   const void *bytes, size_t length, cvd_error *err);

/* Checks that the files make whole rows. */
cvd_status cvd_prediction_finish(cvd_prediction *prediction, cvd_error *err);

/* For a finished one: its shape, its rows, and its outputs, whose `classes` is 0 unless they are
 * named. */
const cvd_call_header *cvd_prediction_header(const cvd_prediction *prediction);

/* The name of the file that an image of the first input came from. */
const char *cvd_prediction_source(const cvd_prediction *prediction, int64_t image);
int64_t cvd_prediction_images(const cvd_prediction *prediction);

/* Whether any file held pixels, as opposed to numbers that are used as they are. */
bool cvd_prediction_has_pixels(const cvd_prediction *prediction);

/* Writes those rows to a request of as many. After the last row the inputs' memory is freed. */
void cvd_prediction_fill(cvd_prediction *prediction, cvd_request *request, int first_row, int rows);

/* Fills best with as many of an image's classes as are to be named. False if memory ran out. */
bool cvd_prediction_guess(const cvd_prediction *prediction, const cvd_output *scores, int64_t image,
                          cvd_guess *best);

/* Appends the JSON reply. outputs holds each of the graph's, for all rows. */
void cvd_prediction_encode(const cvd_prediction *prediction, cvd_text *out,
                           const cvd_output *outputs);

/* Warns of each picture input whose pixel range nobody gave, or whose mean is far above every
 * pixel. */
void cvd_warn_of_default_preprocessing(const cvd_model *model);

/* If requests choose the model's sizes, the files are added twice. At first they are only measured,
 * which gives these sizes and rows; for any other model the sizes are NULL. Then the caller gives
 * the shape for them, which must outlive the prediction, and adds the files again. */
const cvd_shape *cvd_prediction_sizes(const cvd_prediction *prediction, int *rows);
void cvd_prediction_take_shape(cvd_prediction *prediction, const cvd_model *model);
