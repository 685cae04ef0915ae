/* files.c: `convd cache list`, `export`, `merge` and `prune`. They open no device. */
#include "cli/commands/cache/files.h"

#include "cli/output.h"
#include "tune/cache/cache.h"
#include "tune/cache/listing.h"

#include <stdio.h>

static const struct {
    const char *key, *title;
    cvd_column columns[CVD_MAX_COLUMNS];
} sections[] = {
    {"devices",
     "Devices",
     {{"device_key", "device", CVD_CELL_TEXT, 0},
      {"versions", "tuned by", CVD_CELL_TEXT, 0},
      {"problems", "problems", CVD_CELL_FIXED, 0},
      {"results", "results", CVD_CELL_FIXED, 0},
      {"provisional_results", "provisional", CVD_CELL_FIXED, 0}}},
    {"plans",
     "Plans",
     {{"device_name", "device", CVD_CELL_TEXT, 0},
      {"graph", "graph", CVD_CELL_TEXT, 0},
      {"inputs", "inputs", CVD_CELL_TEXT, 0},
      {"precision", "precision", CVD_CELL_TEXT, 0},
      {"batch", "batch", CVD_CELL_FIXED, 0},
      {"workspace_limit_bytes", "limit", CVD_CELL_BYTES, 0},
      {"network_us", "us", CVD_CELL_FIXED, 1},
      {"plan_hash", "plan", CVD_CELL_TEXT, 0},
      {"state", "state", CVD_CELL_TEXT, 0},
      {"date", "date", CVD_CELL_TEXT, 0}}},
    {"rules",
     "Pins and bans (a blank scope means all)",
     {{"kind", "kind", CVD_CELL_TEXT, 0},
      {"algorithm", "algorithm", CVD_CELL_TEXT, 0},
      {"config", "configuration", CVD_CELL_TEXT, 0},
      {"shape", "shape", CVD_CELL_TEXT, 0},
      {"batch", "batch", CVD_CELL_FIXED, 0},
      {"precision", "precision", CVD_CELL_TEXT, 0},
      {"device_key", "device", CVD_CELL_TEXT, 0},
      {"note", "note", CVD_CELL_TEXT, 0}}},
    {"excluded",
     "Excluded candidates",
     {{"device_name", "device", CVD_CELL_TEXT, 0},
      {"algorithm", "algorithm", CVD_CELL_TEXT, 0},
      {"config", "configuration", CVD_CELL_TEXT, 0},
      {"shape", "shape", CVD_CELL_TEXT, 0},
      {"batch", "batch", CVD_CELL_FIXED, 0},
      {"precision", "precision", CVD_CELL_TEXT, 0},
      {"outcome", "outcome", CVD_CELL_TEXT, 0},
      {"reason", "reason", CVD_CELL_TEXT, 0}}},
};

static void put_listed_row(const char *section, sqlite3_stmt *row, void *file)
{
    cJSON *object = cvd_put_row(cJSON_GetObjectItemCaseSensitive(file, section));
    for (int i = 0; i < sqlite3_column_count(row); i++) {
        const char *key = sqlite3_column_name(row, i);
        const int type = sqlite3_column_type(row, i);
        if (type == SQLITE_INTEGER)
            cvd_put_count(object, key, (uint64_t)sqlite3_column_int64(row, i));
        else if (type == SQLITE_FLOAT)
            cvd_put_measure(object, key, sqlite3_column_double(row, i));
        else if (type == SQLITE_NULL)
            cJSON_AddNullToObject(object, key);
        else
            cvd_put_text(object, key, cvd_sql_text(row, i));
    }
}

static void print_file(const cJSON *file)
{
    cvd_print_escaped(cvd_get_text(file, "file"));
    puts(cvd_get_flag(file, "export") ? ": an export" : ": a cache");
    for (size_t i = 0; i < CVD_COUNT(sections); i++) {
        const cJSON *rows = cvd_json_find(file, sections[i].key);
        if (cJSON_GetArraySize(rows) > 0) {
            printf("\n%s:\n", sections[i].title);
            cvd_print_table(rows, sections[i].columns, NULL);
        }
    }
    if (file->next)
        putchar('\n');
}

cvd_status cvd_written_cache(const cvd_settings *settings, const char **out, cvd_error *err)
{
    if (settings->caches.count == 0)
        return cvd_fail(err, CVD_ENOENT, "there is no cache; give --cache");
    *out = settings->caches.items[settings->caches.count - 1];
    return CVD_OK;
}

static const char *device_part(const cvd_settings *settings)
{
    return settings->cache.gpu ? settings->cache.gpu : "";
}

cvd_exit cvd_command_cache_list(const cvd_settings *settings, cvd_error *err)
{
    const char *path;
    cvd_status status = cvd_written_cache(settings, &path, err);
    cJSON *files = cJSON_CreateArray();
    for (size_t i = 0; status == CVD_OK && i < settings->caches.count; i++) {
        path = settings->caches.items[i];
        cJSON *file = cvd_put_row(files);
        cvd_put_text(file, "file", path);
        cJSON_AddBoolToObject(file, "export", cvd_cache_is_export(path));
        for (size_t s = 0; s < CVD_COUNT(sections); s++)
            cJSON_AddArrayToObject(file, sections[s].key);
        status = cvd_cache_list(path, device_part(settings), put_listed_row, file, err);
    }
    if (status == CVD_OK && (settings->json || !files))
        return cvd_exit_for(cvd_print_json(files, err));
    for (const cJSON *file = status == CVD_OK ? files->child : NULL; file; file = file->next)
        print_file(file);
    cJSON_Delete(files);
    return cvd_exit_for(status);
}

cvd_status cvd_print_row_counts(const cvd_settings *settings, const char *path, const char *action,
                                const cvd_row_counts *counts, cvd_error *err)
{
    static const cvd_column columns[] = {
        {"file", "file", CVD_CELL_TEXT, 0},        {"action", "action", CVD_CELL_TEXT, 0},
        {"results", "results", CVD_CELL_FIXED, 0}, {"plans", "plans", CVD_CELL_FIXED, 0},
        {"rules", "rules", CVD_CELL_FIXED, 0},     {0},
    };
    cJSON *rows = cJSON_CreateArray(), *row = cvd_put_row(rows);
    cvd_put_text(row, "file", path);
    cvd_put_text(row, "action", action);
    cvd_put_count(row, "results", (uint64_t)counts->results);
    cvd_put_count(row, "plans", (uint64_t)counts->plans);
    cvd_put_count(row, "rules", (uint64_t)counts->rules);
    return cvd_print_rows(rows, settings->json, columns, err);
}

cvd_exit cvd_command_cache_export(const cvd_settings *settings, cvd_error *err)
{
    const char *last, *target = settings->operands[0];
    cvd_row_counts added;
    if (cvd_written_cache(settings, &last, err) ||
        cvd_cache_export(target, settings->caches.items, settings->caches.count, &added, err))
        return CVD_EXIT_FAILED;
    return cvd_exit_for(cvd_print_row_counts(settings, target, "added", &added, err));
}

cvd_exit cvd_command_cache_merge(const cvd_settings *settings, cvd_error *err)
{
    const char *target;
    cvd_row_counts added;
    if (cvd_written_cache(settings, &target, err) ||
        cvd_cache_merge(target, settings->operands, settings->operand_count, &added, err))
        return CVD_EXIT_FAILED;
    return cvd_exit_for(cvd_print_row_counts(settings, target, "added", &added, err));
}

cvd_exit cvd_command_cache_prune(const cvd_settings *settings, cvd_error *err)
{
    const char *path;
    cvd_row_counts deleted;
    if (cvd_written_cache(settings, &path, err) ||
        cvd_cache_prune(path, device_part(settings), settings->cache.older_than_days, &deleted,
                        err))
        return CVD_EXIT_FAILED;
    return cvd_exit_for(cvd_print_row_counts(settings, path, "deleted", &deleted, err));
}
