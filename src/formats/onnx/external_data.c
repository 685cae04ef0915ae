/* Tensors whose elements lie in files beside the model. A file is open only while a tensor is read
 * from it, since some exporters write thousands. */
#include "formats/onnx/file.h"

#include "formats/sniff.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Tensors may share their data, but not so much that a small file asks for all memory. */
enum { MOST_SHARED_BYTES = 1 << 30, SNIFFED_BYTES = 256 };

/* Whether a resolved path lies in or below the folder of a file. */
static bool is_beside(const char *resolved, const char *file)
{
    char *folder = cvd_path_beside(file, "."), real[PATH_MAX];
    const bool found = folder && realpath(folder, real);
    free(folder);
    if (!found)
        return false;
    const size_t length = strcmp(real, "/") == 0 ? 0 : strlen(real);
    return strncmp(resolved, real, length) == 0 && resolved[length] == '/';
}

/* Links are followed first. Download caches link both the model and its data to one other folder,
 * so the folder that the model really is in counts too. */
static cvd_status resolve(const cvd_onnx_file *file, const char *location, char resolved[PATH_MAX],
                          cvd_error *err)
{
    char *path = cvd_path_beside(file->path, location), model[PATH_MAX];
    const bool relative = location[0] != '/', found = path && relative && realpath(path, resolved);
    free(path);
    if (relative && !found)
        return cvd_fail(err, CVD_ENOENT, "no such file beside the model");
    if (found && (is_beside(resolved, file->path) ||
                  (realpath(file->path, model) && is_beside(resolved, model))))
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "it must be a relative path that stays inside the model's folder");
}

static const char *field(const Onnx__Tensor *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(cvd_onnx_text(tensor->external_data[i]->key), key) == 0)
            return cvd_onnx_text(tensor->external_data[i]->value);
    return "";
}

/* Adds the file to the model's list if it is new. NULL means that memory ran out. */
static struct cvd_data_file *find_data_file(cvd_onnx_file *file, const char *location,
                                            uint64_t version)
{
    struct cvd_data_file *data = file->data_files;
    while (data && strcmp(data->location, location) != 0)
        data = data->next;
    if (!data && (data = malloc(sizeof *data))) {
        *data = (struct cvd_data_file){file->data_files, location, version, 0};
        file->data_files = data;
    }
    return data;
}

static cvd_status refuse_short_file(const cvd_file *source, const char *location, cvd_error *err)
{
    unsigned char start[SNIFFED_BYTES];
    const size_t length = source->length < sizeof start ? source->length : sizeof start;
    const char *other =
        cvd_file_read_at(source, 0, length, start, err) ? NULL : cvd_sniff(start, length);
    return cvd_fail(err, CVD_EINVAL, "external data \"%.200s\" is %s", location,
                    other ? other : "cut off");
}

static cvd_status read_part(cvd_onnx_file *file, const cvd_file *source, Onnx__Tensor *tensor,
                            size_t offset, size_t bytes, cvd_error *err)
{
    struct cvd_data_file *data = find_data_file(file, field(tensor, "location"), source->version);
    if (data && data->version != source->version)
        return cvd_file_changed(err);
    if (data && data->bytes_read + bytes > source->length + MOST_SHARED_BYTES)
        return cvd_fail(err, CVD_EINVAL, "its tensors overlap by more than 1 GiB");
    uint8_t *elements = data ? malloc(bytes + 1) : NULL;
    if (!elements)
        return cvd_fail(err, CVD_ENOMEM, "out of memory");
    free(tensor->raw_data.data);
    tensor->raw_data = (ProtobufCBinaryData){bytes, elements};
    CVD_TRY(cvd_file_read_at(source, offset, bytes, elements, err));
    tensor->data_location = 0;
    data->bytes_read += bytes;
    file->bytes += bytes;
    return CVD_OK;
}

cvd_status cvd_onnx_read_external(cvd_onnx_file *file, Onnx__Tensor *tensor, size_t bytes,
                                  cvd_error *err)
{
    const char *location = field(tensor, "location"), *length = field(tensor, "length");
    const uint64_t offset = strtoull(field(tensor, "offset"), NULL, 10);
    char resolved[PATH_MAX];
    cvd_file source;
    if (resolve(file, location, resolved, err) || cvd_file_open(&source, resolved, err))
        return cvd_wrap(err, "external data \"%.200s\"", location);
    cvd_status status = CVD_OK;
    if (offset > source.length || bytes > source.length - offset)
        status = refuse_short_file(&source, location, err);
    else if (length[0] && strtoull(length, NULL, 10) != bytes)
        status =
            cvd_fail(err, CVD_EINVAL, "its external data has length %.32s, not %zu", length, bytes);
    else if (read_part(file, &source, tensor, offset, bytes, err))
        status = cvd_wrap(err, "external data \"%.200s\"", location);
    cvd_file_close(&source);
    return status;
}

cvd_status cvd_onnx_check_versions(const cvd_onnx_file *file, cvd_error *err)
{
    if (file->data_files && cvd_file_version(file->path) != file->version)
        return cvd_file_changed(err);
    for (const struct cvd_data_file *data = file->data_files; data; data = data->next) {
        char resolved[PATH_MAX];
        if (resolve(file, data->location, resolved, err) ||
            cvd_file_version(resolved) != data->version) {
            cvd_file_changed(err);
            return cvd_wrap(err, "external data \"%.200s\"", data->location);
        }
    }
    return CVD_OK;
}
