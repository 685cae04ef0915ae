/* catalogue.h: where each of a server's models comes from, so that it can be loaded at any time.
 * A record stands for all the versions of one name. One thread at a time uses a catalogue. */
#pragma once

#include "cli/models/setup.h"

typedef struct cvd_model_source {
    struct cvd_model_source *next;
    char *name;                /* as it is listed, which differs if its own cannot be */
    cvd_model_settings wanted; /* its path is a file or a model's folder */
    cvd_settings texts;        /* owns that path and the name in `wanted` */
    bool unloaded;             /* on request, so that a reload leaves it alone */
} cvd_model_source;

/* It starts zeroed. */
typedef struct {
    cvd_model_source *first;
    cvd_model_settings *repositories;
    size_t repository_count;
} cvd_catalogue;

/* Lists the setup's models, and gives the broken ones names under which they can be listed. The
 * settings must outlive the catalogue, which the caller frees after a failure too. */
cvd_status cvd_catalogue_fill(cvd_catalogue *catalogue, const cvd_settings *settings,
                              cvd_setup *setup, cvd_error *err);
void cvd_catalogue_free(cvd_catalogue *catalogue);

cvd_model_source *cvd_catalogue_find(const cvd_catalogue *catalogue, const char *name);

/* Adds the folders that are new in one of its repositories, or only the one with that name. */
cvd_status cvd_catalogue_scan(cvd_catalogue *catalogue, const cvd_model_settings *repository,
                              const char *name, cvd_error *err);
void cvd_catalogue_remove(cvd_catalogue *catalogue, cvd_model_source *source);

/* Whether the model can be reached by its name; the error says how to give it another. */
cvd_status cvd_check_model_name(const char *name, const char *path, cvd_error *err);
