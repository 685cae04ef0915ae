/* tma.cuh: Hopper's barriers and copy engine (TMA). Shared memory goes by 32-bit addresses. */
#pragma once

#include <cstdint>
#include <cuda.h>

#define CVD_INLINE __device__ __forceinline__

namespace hopper
{

CVD_INLINE uint32_t shared_address(const void *pointer)
{
    return uint32_t(__cvta_generic_to_shared(pointer));
}

/* True in one lane of a whole warp. The compiler knows that, and elsewhere wraps each order to the
 * copy engine in a loop over the lanes. */
CVD_INLINE bool is_elected()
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
struct barrier {
    uint64_t word;

    CVD_INLINE void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals));
    }
    CVD_INLINE void arrive()
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }
    CVD_INLINE void arrive_expecting(int bytes)
    {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }
    /* For the end of a phase of this parity. On a new barrier, parity 1 counts as ended. */
    CVD_INLINE void wait(int parity)
    {
        asm volatile("{\n"
                     ".reg .pred ended;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                     "@!ended bra again;\n"
                     "}" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
    /* Likewise, for bytes that other blocks of the cluster send. */
    CVD_INLINE void wait_for_cluster(int parity)
    {
        asm volatile(
            "{\n"
            ".reg .pred ended;\n"
            "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ended, [%0], %1;\n"
            "@!ended bra again;\n"
            "}" ::"r"(shared_address(this)),
            "r"(parity)
            : "memory");
    }
};

/* A place in a ring of buffers, with the parity of its lap. */
struct ring_cursor {
    int slot = 0, parity = 0;

    CVD_INLINE void advance(int slots)
    {
        if (++slot == slots) {
            slot = 0;
            parity ^= 1;
        }
    }
    CVD_INLINE void skip(int count, int slots)
    {
        parity ^= (slot + count) / slots & 1;
        slot = (slot + count) % slots;
    }
};

CVD_INLINE void publish_barriers()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* Between a thread's own stores to shared memory and the copy engine or tensor cores reading them.
 */
CVD_INLINE void publish_shared_stores()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

CVD_INLINE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/* The same place in another block of the cluster. */
CVD_INLINE uint32_t in_block(uint32_t address, int rank)
{
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

/* Stores 16 bytes in a block of the cluster and counts them on a barrier there. */
CVD_INLINE void send(uint32_t to, uint32_t landed, float a, float b, float c, float d)
{
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
                 "r"(landed), "f"(a), "f"(b), "f"(c), "f"(d)
                 : "memory");
}

CVD_INLINE void prefetch_map(const CUtensorMap *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

CVD_INLINE void prefetch_to_l1(const void *d_from)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(d_from));
}

CVD_INLINE void prefetch_to_l2(const void *d_from, int bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(d_from), "r"(bytes));
}

CVD_INLINE void load_bytes(uint32_t to, const void *d_from, int bytes, barrier *landed)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(d_from), "r"(bytes), "r"(shared_address(landed))
                 : "memory");
}

CVD_INLINE void load_box(uint32_t to, const CUtensorMap *map, int channel, int pixel,
                         barrier *landed)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(channel), "r"(pixel), "r"(shared_address(landed))
                 : "memory");
}

/* One tap of a run of output pixels. corner is the first one's window in the input as (w, h, n), so
 * w and h may be negative. */
CVD_INLINE void load_tap(uint32_t to, const CUtensorMap *map, int channel, int3 corner, int tap_w,
                         int tap_h, barrier *landed)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
        "l"(map), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.z),
        "r"(shared_address(landed)), "h"(uint16_t(tap_w)), "h"(uint16_t(tap_h))
        : "memory");
}

CVD_INLINE void store_box(const CUtensorMap *map, int channel, int pixel, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;" ::"l"(map),
                 "r"(channel), "r"(pixel), "r"(from)
                 : "memory");
}

/* Until all but this thread's latest PENDING stores are done with their shared memory. */
template <int PENDING>
CVD_INLINE void await_stores()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

} // namespace hopper
