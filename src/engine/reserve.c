#include "engine/reserve.h"

#include <stdlib.h>
#include <sys/mman.h>

static void raise_to(size_t *bytes, size_t other)
{
    *bytes = other > *bytes ? other : *bytes;
}

void cvd_needs_include(cvd_needs *needs, const cvd_needs *other)
{
    raise_to(&needs->device_bytes, other->device_bytes);
    raise_to(&needs->output_bytes, other->output_bytes);
    raise_to(&needs->staging_bytes, other->staging_bytes);
}

static cvd_status allocate(cvd_block *block, size_t bytes, cvd_error *err)
{
    block->bytes = bytes;
    return cvd_device_alloc(block->device, block->kind, bytes, &block->memory, err);
}

static cvd_status reserve(cvd_block *block, const cvd_block_request *request, cvd_error *err)
{
    cvd_device *device = block->device;
    /* One model that is too large must not keep the others from starting. */
    const bool generous = request->wanted_bytes > request->needed_bytes &&
                          allocate(block, request->wanted_bytes, err) == CVD_OK;
    const cvd_status status = generous ? CVD_OK : allocate(block, request->needed_bytes, err);
    if (status == CVD_ENOMEM)
        return cvd_wrap(err, "%.1f MiB of %s memory are needed for %s; lower %s",
                        (double)block->bytes / (1 << 20),
                        block->kind == CVD_MEMORY_PINNED ? "pinned" : device->spec,
                        request->purpose, request->options);
    if (status != CVD_OK)
        return status;
    if (!cvd_extents_init(&block->extents, block->bytes))
        return cvd_fail(err, CVD_ENOMEM, "reserve memory: out of host memory");
    return CVD_OK;
}

cvd_status cvd_block_claim(cvd_blocks *blocks, const cvd_block_request *request, cvd_block **out,
                           cvd_error *err)
{
    cvd_block *block = NULL;
    for (cvd_block *at = LIST_FIRST(blocks); at; at = LIST_NEXT(at, link))
        if (at->bytes >= request->needed_bytes && (!block || at->bytes < block->bytes))
            block = at;
    if (block) {
        block->users++;
        *out = block;
        return CVD_OK;
    }
    block = malloc(sizeof *block);
    if (!block)
        return cvd_fail(err, CVD_ENOMEM, "reserve memory: out of host memory");
    *block = (cvd_block){.device = request->device, .kind = request->kind, .users = 1};
    LIST_INSERT_HEAD(blocks, block, link);
    const cvd_status status = reserve(block, request, err);
    if (status == CVD_OK)
        *out = block;
    else
        cvd_block_unclaim(block);
    return status;
}

void cvd_block_unclaim(cvd_block *block)
{
    if (!block || --block->users > 0)
        return;
    LIST_REMOVE(block, link);
    cvd_device_free(block->device, block->kind, block->memory);
    cvd_extents_free(&block->extents);
    free(block);
}

size_t cvd_blocks_bytes(const cvd_blocks *blocks)
{
    size_t bytes = 0;
    for (const cvd_block *at = LIST_FIRST(blocks); at; at = LIST_NEXT(at, link))
        bytes += at->bytes;
    return bytes;
}

void cvd_blocks_trim(const cvd_blocks *blocks)
{
    /* Most models fit in what is kept, so their memory does not grow when requests arrive. */
    enum { KEPT_BYTES = 192 << 20, HUGE_PAGE_BYTES = 2 << 20 };
    for (const cvd_block *at = LIST_FIRST(blocks); at; at = LIST_NEXT(at, link)) {
        const size_t first = KEPT_BYTES + -(uintptr_t)at->memory % HUGE_PAGE_BYTES;
        if (at->bytes > first)
            madvise((char *)at->memory + first,
                    (at->bytes - first) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_DONTNEED);
    }
}
