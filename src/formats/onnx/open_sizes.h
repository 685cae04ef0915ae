/* open_sizes.h: the --input-shape options that an error offers for a model's open sizes. They are
 * found by trying sizes on the graph, so they work when they are pasted. */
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

/* Appends the diagnostic about the inputs that lack sizes. Without a test, as for a model that is
 * refused anyway, it offers common sizes. With a configuration it offers what to write there, since
 * an option would reach a repository's other models too. */
void cvd_onnx_offer_sizes(cvd_text *out, const cvd_onnx_inputs *inputs,
                          const cvd_triton_config *config, cvd_size_test *test, void *context);
