/* layer_list.h: a layer list, checked and with every shape known, but still without weights.
 * docs/reference/layer-list.md describes the file. */
#pragma once

#include "formats/layer_list/attributes.h"
#include "formats/load.h"
#include "graph/infer.h"

/* Whatever "from" can name: an input, a layer, or a further output of the layer before it. */
typedef struct {
    const char *name;
    char default_name[32]; /* "relu#7": what name points to if the file gives none */
    const cJSON *source;   /* its object in the file; NULL for a further output */
    cvd_inferred shapes;
    cvd_layer_settings settings;                   /* layers only */
    int input_count, inputs[CVD_MAX_LAYER_INPUTS]; /* indices of earlier entries */
} cvd_list_entry;

typedef struct {
    cJSON *document;                     /* owns the strings */
    const char *name, *weights, *labels; /* each NULL if the file has no such key */
    bool batched, finite_weights;
    int file_batch;
    bool reshaped;           /* --input-shape has changed an input */
    cvd_list_entry *entries; /* the inputs, then the layers */
    int input_count, entry_count;
    void *names; /* a tsearch tree of the entries */
    struct {
        const char *name;
        int entry;
        const cJSON *source; /* its object in the file, if it is more than a name */
    } outputs[CVD_MAX_PORTS];
    int output_count;
} cvd_layer_list;

/* Fills a zeroed *list, which the caller ends with cvd_layer_list_free, also after a failure. */
cvd_status cvd_layer_list_parse(cvd_layer_list *list, const char *text,
                                const cvd_load_options *options, cvd_error *err);
void cvd_layer_list_free(cvd_layer_list *list);

/* The graph as written, before any pass; the caller owns *out. weights_path may be NULL, and is
 * opened only if a layer has weights. A missing weights file is CVD_ENOENT. */
cvd_status cvd_layer_list_build(cvd_graph **out, const cvd_layer_list *list,
                                const char *weights_path, cvd_error *err);

enum { CVD_MAX_NAME_BYTES = 255 };

/* Names end up in logs, replies and metrics: they are short, printable UTF-8. */
cvd_status cvd_check_name(const char *name, cvd_error *err);
