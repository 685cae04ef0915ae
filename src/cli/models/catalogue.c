#include "cli/models/catalogue.h"

#include "cli/models/broken.h"
#include "cli/models/repository.h"
#include "server/server.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "list the models: out of host memory");
}

cvd_status cvd_check_model_name(const char *name, const char *path, cvd_error *err)
{
    if (cvd_server_check_name(name, err))
        return cvd_wrap(err, "%s needs another name (NAME=PATH gives one)", path);
    return CVD_OK;
}

/* A broken model is listed too, even if its name is taken or is not text. NULL without memory. */
static char *listable_name(const char *name, const char *path, bool taken)
{
    cvd_error unused;
    if (!taken && cvd_server_check_name(name, &unused) == CVD_OK)
        return strdup(name);
    cvd_text escaped = {0};
    for (const char *at = taken || !*name ? path : name; *at; at++) {
        const unsigned char byte = (unsigned char)*at;
        cvd_text_printf(&escaped, isprint(byte) && !strchr("/%", byte) ? "%c" : "%%%02X", byte);
    }
    if (escaped.failed)
        cvd_text_free(&escaped);
    return escaped.data;
}

cvd_model_source *cvd_catalogue_find(const cvd_catalogue *catalogue, const char *name)
{
    cvd_model_source *source = catalogue->first;
    while (source && strcmp(source->name, name) != 0)
        source = source->next;
    return source;
}

static void destroy_source(cvd_model_source *source)
{
    cvd_settings_free(&source->texts);
    free(source->name);
    free(source);
}

static cvd_status add_source(cvd_catalogue *catalogue, const char *name,
                             const cvd_model_settings *wanted, cvd_error *err)
{
    cvd_model_source *source = calloc(1, sizeof *source);
    if (!source)
        return out_of_memory(err);
    source->name = strdup(name);
    source->wanted = *wanted;
    source->wanted.version_given &= !wanted->version_found;
    source->wanted.quiet = false;
    if (!source->name ||
        cvd_settings_keep(&source->texts, &source->wanted.path, err, "%s", wanted->path) ||
        cvd_settings_keep(&source->texts, &source->wanted.name, err, "%s",
                          wanted->name ? wanted->name : name)) {
        destroy_source(source);
        return out_of_memory(err);
    }
    cvd_model_source **end = &catalogue->first;
    while (*end)
        end = &(*end)->next;
    *end = source;
    return CVD_OK;
}

/* A repository's models have its settings, and are neighbours. */
static void note_repository(cvd_catalogue *catalogue, const cvd_model_settings *model)
{
    cvd_model_settings *next = &catalogue->repositories[catalogue->repository_count];
    if (!model->repository || (catalogue->repository_count && next[-1].path == model->repository))
        return;
    *next = *model;
    next->path = model->repository;
    next->name = NULL;
    next->version_given &= !model->version_found;
    next->quiet = false;
    catalogue->repository_count++;
}

static bool name_is_taken(const cvd_settings *settings, const cvd_setup *setup, size_t index)
{
    for (size_t i = 0; i < setup->model_count; i++)
        if (i != index && strcmp(setup->models[i].name, setup->models[index].name) == 0 &&
            !cvd_are_versions_of_one_model(&settings->models[i], &settings->models[index]))
            return true;
    return false;
}

cvd_status cvd_catalogue_fill(cvd_catalogue *catalogue, const cvd_settings *settings,
                              cvd_setup *setup, cvd_error *err)
{
    catalogue->repositories = calloc(setup->model_count + 1, sizeof *catalogue->repositories);
    if (!catalogue->repositories)
        return out_of_memory(err);
    for (size_t i = 0; i < setup->model_count; i++) {
        cvd_loaded_model *loaded = &setup->models[i];
        const cvd_model_settings *wanted = &settings->models[i];
        if (!loaded->failure.status && cvd_check_model_name(loaded->name, wanted->path, err))
            cvd_mark_broken(loaded, err);
        if (loaded->failure.status) {
            char *name =
                listable_name(loaded->name, wanted->path, name_is_taken(settings, setup, i));
            if (!name)
                return out_of_memory(err);
            free(loaded->name);
            loaded->name = name;
        }
        if (!cvd_catalogue_find(catalogue, loaded->name))
            CVD_TRY(add_source(catalogue, loaded->name, wanted, err));
        note_repository(catalogue, wanted);
    }
    return CVD_OK;
}

static cvd_status add_if_new(cvd_catalogue *catalogue, const cvd_model_settings *folder,
                             cvd_error *err)
{
    for (const cvd_model_source *known = catalogue->first; known; known = known->next)
        if (known->wanted.repository == folder->repository &&
            strcmp(known->wanted.path, folder->path) == 0)
            return CVD_OK;
    char *name = listable_name(folder->name, folder->path,
                               cvd_catalogue_find(catalogue, folder->name) != NULL);
    const cvd_status status = !name ? out_of_memory(err)
                              : cvd_catalogue_find(catalogue, name)
                                  ? CVD_OK
                                  : add_source(catalogue, name, folder, err);
    free(name);
    return status;
}

cvd_status cvd_catalogue_scan(cvd_catalogue *catalogue, const cvd_model_settings *repository,
                              const char *name, cvd_error *err)
{
    cvd_settings found = {0};
    cvd_status status = cvd_repository_list(&found, repository, err);
    for (size_t i = 0; status == CVD_OK && i < found.model_count; i++)
        if (!name || strcmp(found.models[i].name, name) == 0)
            status = add_if_new(catalogue, &found.models[i], err);
    cvd_settings_free(&found);
    return status;
}

void cvd_catalogue_remove(cvd_catalogue *catalogue, cvd_model_source *source)
{
    cvd_model_source **link = &catalogue->first;
    while (*link != source)
        link = &(*link)->next;
    *link = source->next;
    destroy_source(source);
}

void cvd_catalogue_free(cvd_catalogue *catalogue)
{
    while (catalogue->first)
        cvd_catalogue_remove(catalogue, catalogue->first);
    free(catalogue->repositories);
    *catalogue = (cvd_catalogue){0};
}
