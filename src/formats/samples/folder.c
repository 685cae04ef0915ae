#include "formats/samples/folder.h"

#include "base/arith.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/samples/file.h"
#include "formats/samples/sample.h"

#include <errno.h>
#include <fts.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    cvd_text paths; /* each ends with a NUL */
    int64_t count, others;
} listing;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of memory for the samples; lower --samples");
}

static bool names_a_sample(const char *name)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".jfif", ".png", ".npy"};
    for (size_t i = 0; i < CVD_COUNT(extensions); i++)
        if (cvd_path_has_extension(name, extensions[i]))
            return true;
    return false;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static cvd_status visit(listing *files, FTS *walk, FTSENT *entry, cvd_error *err)
{
    const int kind = entry->fts_info;
    const bool is_folder = kind == FTS_D || kind == FTS_DP || kind == FTS_DC;
    if (entry->fts_level > 0 && entry->fts_name[0] == '.') {
        fts_set(walk, entry, FTS_SKIP);
    } else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
        return cvd_fail(err, CVD_EIO, "cannot read %s: %s", entry->fts_path,
                        strerror(entry->fts_errno));
    } else if (!is_folder && entry->fts_level == 0) {
        return cvd_fail(err, CVD_EINVAL, "%s is no folder; name the one that holds the samples",
                        entry->fts_path);
    } else if (!is_folder && names_a_sample(entry->fts_name)) {
        cvd_text_append(&files->paths, entry->fts_path, strlen(entry->fts_path) + 1);
        files->count++;
    } else if (!is_folder) {
        files->others++;
    }
    return files->paths.failed ? out_of_memory(err) : CVD_OK;
}

static cvd_status list_files(listing *files, char *folder, cvd_error *err)
{
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return cvd_fail(err, CVD_EIO, "cannot read \"%s\": %s", folder, strerror(errno));
    cvd_status status = CVD_OK;
    for (FTSENT *entry; status == CVD_OK && (entry = fts_read(walk));)
        status = visit(files, walk, entry, err);
    fts_close(walk);
    CVD_TRY(status);
    if (files->count == 0)
        return cvd_fail(
            err, CVD_EINVAL,
            "%s has no .jpg, .png or .npy file; put a hundred or so typical inputs there", folder);
    if (files->others > 0)
        cvd_log_info("%s: passing over what is not named .jpg, .png or .npy: %lld of %lld files",
                     folder, (long long)files->others, (long long)files->others + files->count);
    return CVD_OK;
}

/* One input's samples. A row has several items only where the model fixes its first axis. */
typedef struct {
    const cvd_graph *graph;
    int input;
    listing files;
    int64_t *file_items; /* by file */
    int64_t items_per_row, item_elements, rows_offered;
    cvd_text values, origins;
    bool has_pixels;
} collection;

static cvd_status blame(const char *path, cvd_error *err)
{
    const bool is_sound = err->status == CVD_ENOMEM || err->cause == CVD_CAUSE_PIXEL_RANGE;
    return cvd_wrap(err, "%s%s", is_sound ? "" : "mend or remove the sample ", path);
}

static int64_t items_in(const collection *all, const cvd_sample_file *file)
{
    return cvd_sample_count_items(all->graph, all->input, file->bytes, file->length);
}

static cvd_status count_items(collection *all, cvd_error *err)
{
    all->file_items = calloc((size_t)all->files.count + 1, sizeof *all->file_items);
    if (!all->file_items)
        return out_of_memory(err);
    int64_t items = 0;
    const char *path = all->files.paths.data;
    for (int64_t i = 0; i < all->files.count; i++, path += strlen(path) + 1) {
        cvd_sample_file file = {0};
        const bool is_array = cvd_path_has_extension(path, ".npy");
        const bool failed = is_array && cvd_sample_file_open(&file, path, err);
        all->file_items[i] = is_array && !failed ? items_in(all, &file) : 1;
        items += all->file_items[i];
        cvd_sample_file_close(&file);
        if (failed)
            return blame(path, err);
    }
    all->rows_offered = items / all->items_per_row;
    return CVD_OK;
}

static cvd_status take_item(collection *all, cvd_sample_file *file, int64_t item, cvd_error *err)
{
    const int64_t items = items_in(all, file);
    CVD_TRY(item < items ? cvd_sample_file_fetch(file, item, items, err) : cvd_file_changed(err));
    cvd_sample sample = {0};
    cvd_status status =
        cvd_sample_read_item(&sample, all->graph, all->input, item, file->bytes, file->length, err);
    for (int64_t i = 0; status == CVD_OK && i < all->item_elements; i++)
        if (!isfinite(sample.values[i]))
            status = cvd_fail(err, CVD_EINVAL, "it holds NaN or an infinity");
    if (status == CVD_OK)
        cvd_text_append(&all->values, sample.values, (size_t)all->item_elements * sizeof(float));
    all->has_pixels |= sample.normalised;
    cvd_sample_free(&sample);
    return all->values.failed ? out_of_memory(err) : status;
}

static void note_origin(collection *all, const char *path, int64_t item, int64_t file_items)
{
    if (file_items > 1)
        cvd_text_printf(&all->origins, "index %lld of ", (long long)item);
    cvd_text_append(&all->origins, path, strlen(path) + 1);
}

/* Rows are picked by index alone, so the inputs' rows pair up however each input is split into
 * files. */
static cvd_status take_rows(collection *all, int64_t rows, cvd_error *err)
{
    const int64_t each = all->items_per_row;
    const char *path = all->files.paths.data;
    cvd_sample_file file = {0};
    cvd_status status = CVD_OK;
    for (int64_t taken = 0, index = 0, first = 0; status == CVD_OK && taken < rows * each;
         taken++) {
        const int64_t item = taken / each * all->rows_offered / rows * each + taken % each;
        for (; item >= first + all->file_items[index]; path += strlen(path) + 1) {
            first += all->file_items[index++];
            cvd_sample_file_close(&file);
        }
        if ((!file.bytes && cvd_sample_file_open(&file, path, err)) ||
            take_item(all, &file, item - first, err))
            status = blame(path, err);
        if (taken % each == 0)
            note_origin(all, path, item - first, all->file_items[index]);
    }
    cvd_sample_file_close(&file);
    return status == CVD_OK && all->origins.failed ? out_of_memory(err) : status;
}

/* Without a whole row nothing would be read, and a file of the wrong shape would go unexplained. */
static cvd_status check_first_file(collection *all, cvd_error *err)
{
    const char *path = all->files.paths.data;
    cvd_sample_file file = {0};
    const bool failed = cvd_sample_file_open(&file, path, err) || take_item(all, &file, 0, err);
    cvd_sample_file_close(&file);
    return failed ? blame(path, err) : CVD_OK;
}

/* The first input sets *rows_offered, and the others must match it. */
static cvd_status collect(collection *all, char *folder, int most_rows, int64_t *rows_offered,
                          cvd_error *err)
{
    CVD_TRY(list_files(&all->files, folder, err));
    CVD_TRY(count_items(all, err));
    CVD_TRY(all->rows_offered > 0 ? take_rows(all, cvd_min(all->rows_offered, most_rows), err)
                                  : check_first_file(all, err));
    if (all->input > 0 && all->rows_offered != *rows_offered)
        return cvd_fail(err, CVD_EINVAL, "%s has %lld samples, but %s has %lld",
                        all->graph->inputs[all->input].name, (long long)all->rows_offered,
                        all->graph->inputs[0].name, (long long)*rows_offered);
    *rows_offered = all->rows_offered;
    return CVD_OK;
}

static cvd_status read_input(cvd_sample_folder *out, const char *folder, const cvd_graph *graph,
                             int input, int most_rows, int64_t *rows_offered, cvd_error *err)
{
    const cvd_port *port = &graph->inputs[input];
    collection all = {
        .graph = graph, .input = input, .items_per_row = cvd_max(port->shape.dims[0], 1)};
    all.item_elements = cvd_shape_elements(&port->shape) / all.items_per_row;
    cvd_text path = {0};
    cvd_text_printf(&path, graph->input_count > 1 ? "%s/%s" : "%s", folder, port->name);
    const cvd_status status =
        path.failed ? out_of_memory(err) : collect(&all, path.data, most_rows, rows_offered, err);
    cvd_text_free(&all.files.paths);
    free(all.file_items);
    cvd_text_free(&path);
    out->inputs[input] = (float *)all.values.data;
    out->origins[input] = all.origins;
    out->has_pixels |= all.has_pixels;
    return status;
}

cvd_status cvd_sample_folder_read(cvd_sample_folder *out, const char *folder,
                                  const cvd_graph *graph, int most_rows, cvd_error *err)
{
    *out = (cvd_sample_folder){0};
    int64_t rows_offered = 0;
    for (int i = 0; i < graph->input_count; i++) {
        if (read_input(out, folder, graph, i, most_rows, &rows_offered, err) == CVD_OK)
            continue;
        return graph->input_count == 1
                   ? err->status
                   : cvd_wrap(err, "each of the model's inputs needs a folder of its name, with as "
                                   "many samples as the others");
    }
    out->rows = (int)cvd_min(rows_offered, most_rows);
    return CVD_OK;
}

void cvd_sample_folder_free(cvd_sample_folder *samples)
{
    for (size_t i = 0; i < CVD_COUNT(samples->inputs); i++) {
        free(samples->inputs[i]);
        cvd_text_free(&samples->origins[i]);
    }
    *samples = (cvd_sample_folder){0};
}
