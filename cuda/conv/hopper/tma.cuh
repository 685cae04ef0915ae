/* tma.cuh: Hopper's mbarriers, clusters and Tensor Memory Accelerator (TMA). Shared memory is
 * addressed by cvd_shared_address. */
#pragma once

#include "common/element.cuh"

#include <cuda.h>

namespace hopper
{

/* True in one lane of a converged warp. Under any other condition, the compiler wraps each TMA
 * instruction in a loop over the lanes. */
CVD_DEVICE bool elect_one()
{
    uint32_t elected;
    asm volatile("{\n"
                 ".reg .pred chosen;\n"
                 "elect.sync _|chosen, 0xffffffff;\n"
                 "selp.u32 %0, 1, 0, chosen;\n"
                 "}"
                 : "=r"(elected));
    return elected;
}

/* A phase ends once `arrivals` threads have arrived and all expected bytes have landed. */
struct mbarrier {
    uint64_t word;

    CVD_DEVICE void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(cvd_shared_address(this)),
                     "r"(arrivals));
    }
    CVD_DEVICE void arrive()
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(cvd_shared_address(this))
                     : "memory");
    }
    CVD_DEVICE void arrive_expect_tx(int bytes)
    {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                         cvd_shared_address(this)),
                     "r"(bytes)
                     : "memory");
    }
    /* Waits for the phase of this parity to end. On a new mbarrier, parity 1 counts as ended. */
    CVD_DEVICE void wait(int parity)
    {
        asm volatile("{\n"
                     ".reg .pred ended;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                     "@!ended bra again;\n"
                     "}" ::"r"(cvd_shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
    /* Likewise, for bytes that other blocks of the cluster send. */
    CVD_DEVICE void wait_for_cluster(int parity)
    {
        asm volatile(
            "{\n"
            ".reg .pred ended;\n"
            "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ended, [%0], %1;\n"
            "@!ended bra again;\n"
            "}" ::"r"(cvd_shared_address(this)),
            "r"(parity)
            : "memory");
    }
};

/* A slot of a circular buffer, with the parity of its mbarriers' current phase. */
struct ring_cursor {
    int slot = 0, parity = 0;

    CVD_DEVICE void advance(int slots)
    {
        if (++slot == slots) {
            slot = 0;
            parity ^= 1;
        }
    }
    CVD_DEVICE void skip(int count, int slots)
    {
        parity ^= (slot + count) / slots & 1;
        slot = (slot + count) % slots;
    }
};

CVD_DEVICE void fence_barrier_init()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* Makes this thread's stores to shared memory visible to TMA and wgmma. */
CVD_DEVICE void fence_async_proxy()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

CVD_DEVICE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/* The same address in the shared memory of another block of the cluster. */
CVD_DEVICE uint32_t map_to_block(uint32_t address, int rank)
{
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

/* Stores 16 bytes in distributed shared memory, and counts them on that block's mbarrier. */
CVD_DEVICE void st_async(uint32_t to, uint32_t landed, float a, float b, float c, float d)
{
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
                 "r"(landed), "f"(a), "f"(b), "f"(c), "f"(d)
                 : "memory");
}

CVD_DEVICE void prefetch_tensor_map(const CUtensorMap *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

CVD_DEVICE void prefetch_to_l1(const void *d_from)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(d_from));
}

CVD_DEVICE void prefetch_to_l2(const void *d_from, int bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(d_from), "r"(bytes));
}

CVD_DEVICE void tma_load_bulk(uint32_t to, const void *d_from, int bytes, mbarrier *landed)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(d_from), "r"(bytes), "r"(cvd_shared_address(landed))
                 : "memory");
}

CVD_DEVICE void tma_load_2d(uint32_t to, const CUtensorMap *map, int channel, int pixel,
                            mbarrier *landed)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(channel), "r"(pixel), "r"(cvd_shared_address(landed))
                 : "memory");
}

CVD_DEVICE void tma_load_3d(uint32_t to, const CUtensorMap *map, int channel, int pixel, int volume,
                            mbarrier *landed)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                 "l"(map), "r"(channel), "r"(pixel), "r"(volume), "r"(cvd_shared_address(landed))
                 : "memory");
}

/* One tap of a run of output pixels. corner is the first one's window in the input as (w, h, n), so
 * w and h may be negative. */
CVD_DEVICE void tma_load_im2col(uint32_t to, const CUtensorMap *map, int channel, int3 corner,
                                int tap_w, int tap_h, mbarrier *landed)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
        "l"(map), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.z),
        "r"(cvd_shared_address(landed)), "h"(uint16_t(tap_w)), "h"(uint16_t(tap_h))
        : "memory");
}

/* Likewise in volumes, with the corner as (w, h, d, volume) and the tap as (w, h, d). */
CVD_DEVICE void tma_load_im2col(uint32_t to, const CUtensorMap *map, int channel, int4 corner,
                                int3 tap, mbarrier *landed)
{
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
        "l"(map), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w),
        "r"(cvd_shared_address(landed)), "h"(uint16_t(tap.x)), "h"(uint16_t(tap.y)),
        "h"(uint16_t(tap.z))
        : "memory");
}

CVD_DEVICE void tma_store_2d(const CUtensorMap *map, int channel, int pixel, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;" ::"l"(map),
                 "r"(channel), "r"(pixel), "r"(from)
                 : "memory");
}

/* Waits until all but this thread's latest PENDING TMA stores have read their shared memory. */
template <int PENDING>
CVD_DEVICE void tma_store_wait()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

} // namespace hopper
