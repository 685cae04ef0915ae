#include "formats/samples/file.h"

#include "formats/samples/npy.h"

#include <sys/mman.h>

enum { HEADER_BYTES = 16 << 10 /* more than any .npy header */, MOST_SAMPLE_BYTES = 1 << 30 };

static cvd_status read_part(cvd_sample_file *file, size_t offset, size_t bytes, cvd_error *err)
{
    file->whole = bytes == file->length;
    return cvd_file_read_at(&file->source, offset, bytes, file->bytes + offset, err);
}

cvd_status cvd_sample_file_open(cvd_sample_file *file, const char *path, cvd_error *err)
{
    CVD_TRY(cvd_file_open(&file->source, path, err));
    file->length = file->source.length;
    void *room = mmap(NULL, file->length + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the file");
    /* Each item that is read would otherwise take a huge page. */
    madvise(room, file->length + 1, MADV_NOHUGEPAGE);
    file->bytes = room;
    return read_part(file, 0, file->length < HEADER_BYTES ? file->length : HEADER_BYTES, err);
}

void cvd_sample_file_close(cvd_sample_file *file)
{
    if (file->bytes)
        munmap(file->bytes, file->length + 1);
    cvd_file_close(&file->source);
    *file = (cvd_sample_file){0};
}

cvd_status cvd_sample_file_fetch(cvd_sample_file *file, int64_t item, int64_t items, cvd_error *err)
{
    if (file->whole)
        return CVD_OK;
    if (items == 1 && file->length > MOST_SAMPLE_BYTES)
        return cvd_fail(err, CVD_EINVAL,
                        "it has over 1 GiB, and is not an array of samples in the input's shape");
    cvd_npy array;
    cvd_error ignored; /* reading the item explains what is wrong */
    const bool items_are_contiguous =
        items > 1 && cvd_npy_parse(&array, file->bytes, file->length, &ignored) == CVD_OK &&
        array.shape.rank > 0 && array.shape.dims[0] == items &&
        array.strides[0] * items == cvd_shape_elements(&array.shape);
    if (!items_are_contiguous)
        return read_part(file, 0, file->length, err);
    const size_t item_bytes = (size_t)(array.strides[0] * array.element_bytes);
    return read_part(file, (size_t)(array.data - file->bytes) + (size_t)item * item_bytes,
                     item_bytes, err);
}
