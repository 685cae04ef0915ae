#include "formats/onnx/file.h"

#include "formats/onnx/onnx.h"
#include "formats/sniff.h"

#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { OLDEST_OPSET = 1, SNIFFED_BYTES = 256, PARSER_SPARE_BYTES = 80 << 20 };

bool cvd_onnx_is_model(const char *path)
{
    if (cvd_path_has_extension(path, ".onnx"))
        return true;
    struct stat about; /* reading a pipe here would take bytes from its real reader */
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode))
        return false;
    cvd_text start = {0};
    cvd_error ignored;
    const bool is_onnx = cvd_file_read(&start, path, SNIFFED_BYTES, &ignored) == CVD_OK &&
                         cvd_sniff_onnx(start.data, start.length);
    cvd_text_free(&start);
    return is_onnx;
}

bool cvd_onnx_is_default_domain(const char *domain)
{
    return !domain || !domain[0] || strcmp(domain, "ai.onnx") == 0;
}

/* Two bytes of a file can make the parser allocate a hundred, so its memory is limited. */
typedef struct {
    int64_t bytes_left;
    bool exceeded;
} memory_budget;

static void *allocate(void *context, size_t bytes)
{
    memory_budget *memory = context;
    void *block = (int64_t)bytes <= memory->bytes_left ? malloc(bytes) : NULL;
    memory->exceeded |= !block;
    memory->bytes_left -= (int64_t)malloc_usable_size(block);
    return block;
}

static void release(void *context, void *block)
{
    ((memory_budget *)context)->bytes_left += (int64_t)malloc_usable_size(block);
    free(block);
}

/* Keeps what is left of the budget for the subgraphs. */
static cvd_status settle(cvd_onnx_file *file, const memory_budget *memory, cvd_error *err)
{
    file->parser_bytes_left = memory->bytes_left;
    if (memory->exceeded)
        return cvd_fail(err, CVD_ENOMEM,
                        "reading it takes more memory than twice its size and %d MiB",
                        PARSER_SPARE_BYTES >> 20);
    return CVD_OK;
}

cvd_status cvd_onnx_parse_subgraph(cvd_onnx_file *file, Onnx__Attribute *attribute,
                                   Onnx__Graph **out, cvd_error *err)
{
    memory_budget memory = {.bytes_left = file->parser_bytes_left};
    ProtobufCAllocator allocator = {allocate, release, &memory};
    *out = onnx__graph__unpack(&allocator, attribute->g.len, attribute->g.data);
    release(&memory, attribute->g.data);
    attribute->g = (ProtobufCBinaryData){0};
    CVD_TRY(settle(file, &memory, err));
    return *out ? CVD_OK
                : cvd_fail(err, CVD_EINVAL, "the graph in attribute %.64s is damaged",
                           cvd_onnx_text(attribute->name));
}

/* Looks at the first bytes and the length, so that a large file of another kind is never read. */
static cvd_status check_start(const cvd_file *source, bool *has_magic, cvd_error *err)
{
    unsigned char start[SNIFFED_BYTES];
    const size_t length = source->length < sizeof start ? source->length : sizeof start;
    CVD_TRY(cvd_file_read_at(source, 0, length, start, err));
    *has_magic = cvd_sniff_onnx(start, length);
    const char *other = *has_magic ? NULL : cvd_sniff(start, length);
    if (other)
        return cvd_fail(err, CVD_EINVAL, "this is %s, not an ONNX model", other);
    if (source->length > INT_MAX)
        return cvd_fail(err, CVD_EINVAL,
                        "an ONNX file holds at most 2 GiB; larger models need external data");
    return CVD_OK;
}

static cvd_status parse(cvd_onnx_file *file, const cvd_file *source, cvd_error *err)
{
    bool has_magic;
    CVD_TRY(check_start(source, &has_magic, err));
    uint8_t *bytes = malloc(source->length);
    if (!bytes)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the file");
    memory_budget memory = {.bytes_left = 2 * (int64_t)source->length + PARSER_SPARE_BYTES};
    ProtobufCAllocator allocator = {allocate, release, &memory};
    const cvd_status status = cvd_file_read_at(source, 0, source->length, bytes, err);
    if (status == CVD_OK)
        file->model = onnx__model__unpack(&allocator, source->length, bytes);
    free(bytes); /* the messages hold copies */
    CVD_TRY(status);
    CVD_TRY(settle(file, &memory, err));
    if (file->model && file->model->graph)
        return CVD_OK;
    if (has_magic)
        return cvd_fail(err, CVD_EINVAL, "this ONNX file is cut off or damaged; it has %zu bytes",
                        source->length);
    return cvd_fail(err, CVD_EINVAL, "this is not an ONNX model");
}

cvd_status cvd_onnx_find_opset(Onnx__OperatorSet *const *sets, size_t count, int *opset,
                               cvd_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!cvd_onnx_is_default_domain(sets[i]->domain))
            continue;
        if (sets[i]->version < OLDEST_OPSET || sets[i]->version > INT_MAX)
            return cvd_fail(err, CVD_EINVAL,
                            "its opset is %" PRId64 "; convd reads opset %d and later",
                            sets[i]->version, OLDEST_OPSET);
        *opset = (int)sets[i]->version;
        break;
    }
    return CVD_OK;
}

/* A graph that only calls functions may leave the default domain to them. */
static cvd_status find_opset(cvd_onnx_file *file, cvd_error *err)
{
    const Onnx__Model *model = file->model;
    CVD_TRY(cvd_onnx_find_opset(model->opset_import, model->n_opset_import, &file->opset, err));
    for (size_t i = 0; i < model->n_functions && !file->opset; i++)
        CVD_TRY(cvd_onnx_find_opset(model->functions[i]->opset_import,
                                    model->functions[i]->n_opset_import, &file->opset, err));
    return file->opset
               ? CVD_OK
               : cvd_fail(err, CVD_EINVAL, "this ONNX file names no opset; it may be cut off");
}

cvd_status cvd_onnx_file_open(cvd_onnx_file *file, const char *path, cvd_error *err)
{
    cvd_file source;
    CVD_TRY(cvd_file_open(&source, path, err));
    file->path = path;
    file->version = source.version;
    file->bytes = source.length;
    const cvd_status status = parse(file, &source, err);
    cvd_file_close(&source);
    return status == CVD_OK ? find_opset(file, err) : status;
}

void cvd_onnx_file_close(cvd_onnx_file *file)
{
    while (file->data_files) {
        struct cvd_data_file *data = file->data_files;
        file->data_files = data->next;
        free(data);
    }
    if (file->model)
        onnx__model__free_unpacked(file->model, NULL);
    *file = (cvd_onnx_file){0};
}
