/* signature.h: gives a loaded model the inputs and outputs that its config.pbtxt promises. */
#pragma once

#include "formats/triton/config.h"
#include "graph/model.h"

/* For one shape of a model that is optimised and not yet quantised. It declares the ports, drops
 * the outputs that the configuration leaves out, and loads label files from label_folder unless
 * that is NULL. After a failure the model can only be destroyed. */
cvd_status cvd_triton_apply_signature(cvd_model *model, const cvd_triton_config *config,
                                      const char *label_folder, cvd_error *err);
