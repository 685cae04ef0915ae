/* labels.h: class names, from a text file with one on each line or from JSON. */
#pragma once

#include "graph/model.h"

/* Sets the labels of a model that has a graph and none yet; they must suit one of its outputs.
 * After a failure the model can only be destroyed. */
cvd_status cvd_labels_load(cvd_model *model, const char *path, cvd_error *err);
/* Likewise for the output of that name alone, but as Triton reads a label file: there may be any
 * number of labels, and a blank line is a class whose name is "". A sole output answers to any
 * name. */
cvd_status cvd_labels_load_for_output(cvd_model *model, const char *output, const char *path,
                                      cvd_error *err);
