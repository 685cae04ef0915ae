/* open_sizes.h: common sizes for a model's open axes, to tune ahead or to offer in an error. They
 * are found by trying sizes on the graph. */
#pragma once

#include "formats/onnx/inputs.h"

enum { CVD_MAX_SIZE_HINTS = 16 };

/* What came of building the graph for some sizes. */
typedef struct {
    bool fits;
    size_t nodes_tried;                /* up to the first that failed */
    int64_t work;                      /* in units of about one constant made */
    int64_t hints[CVD_MAX_SIZE_HINTS]; /* the sizes of that node's operands */
    int hint_count;
} cvd_size_trial;

/* Tries a shape for each input. */
typedef cvd_size_trial cvd_size_test(void *context, const cvd_shape *shapes);

/* Fills `sizes` with a shape for each input. False if it finds none that pass the test. */
bool cvd_onnx_search_sizes(cvd_shape *sizes, const cvd_onnx_inputs *inputs, cvd_size_test *test,
                           void *context);

/* Appends the diagnostic about the inputs that lack sizes. Without a test, as for a model that is
 * refused anyway, it offers common sizes. With a configuration it offers what to write there, since
 * an option would reach a repository's other models too. */
void cvd_onnx_offer_sizes(cvd_text *out, const cvd_onnx_inputs *inputs,
                          const cvd_triton_config *config, cvd_size_test *test, void *context);
