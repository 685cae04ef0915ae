/* lines.h: tensors that are seen as lines, and the kernel of cumulative_sum. */
#pragma once

#include "backend/portable/portable.h"

/* A tensor whose elements are counted in the order of memory, without the gaps between pixels. */
typedef struct {
    void *d_data;
    cvd_dtype type;
    int64_t channels, pitch;
} cvd_flat_tensor;

cvd_flat_tensor cvd_flat_bind(const cvd_step *step, const cvd_binding *binding, int value);

/* A division of 64 bits is several times dearer than one of 32. The divisor is below 2^32. */
CVD_EVERYWHERE int64_t cvd_quotient(int64_t x, int64_t divisor)
{
    return x >> 32 ? x / divisor : (int64_t)((uint32_t)x / (uint32_t)divisor);
}

CVD_EVERYWHERE int64_t cvd_flat_offset(const cvd_flat_tensor *x, int64_t element)
{
    const int64_t gap = x->pitch - x->channels;
    return gap ? element + cvd_quotient(element, x->channels) * gap : element;
}

CVD_EVERYWHERE float cvd_flat_float(const cvd_flat_tensor *x, int64_t element)
{
    return cvd_read_float(x->d_data, x->type, cvd_flat_offset(x, element));
}

CVD_EVERYWHERE int64_t cvd_flat_integer(const cvd_flat_tensor *x, int64_t element)
{
    return cvd_read_integer(x->d_data, x->type, cvd_flat_offset(x, element));
}

typedef struct {
    cvd_items items; /* one for each line */
    cvd_flat_tensor input, output;
    cvd_cumulative_sum scan;
    cvd_activation activation;
    bool integer;
} cvd_cumulative_sum_args;

cvd_portable_bind cvd_cumulative_sum_bind;

/* A float's sum is kept in double precision, since a line may be long. */
CVD_EVERYWHERE void cvd_cumulative_sum_item(const cvd_cumulative_sum_args *a, int64_t item)
{
    const int64_t extent = a->scan.lines.extent, inner = a->scan.lines.inner;
    const int64_t first = item + cvd_quotient(item, inner) * (extent - 1) * inner;
    const cvd_flat_tensor *out = &a->output;
    uint64_t whole = 0;
    double real = 0;
    for (int64_t done = 0; done < extent; done++) {
        const int64_t element = first + (a->scan.reverse ? extent - 1 - done : done) * inner;
        const int64_t to = cvd_flat_offset(out, element);
        if (a->integer) {
            const uint64_t next = whole + (uint64_t)cvd_flat_integer(&a->input, element);
            const int64_t sum = (int64_t)(a->scan.exclusive ? whole : next);
            cvd_write_integer(out->d_data, out->type, to, sum, a->activation);
            whole = next;
        } else {
            const double next = real + cvd_flat_float(&a->input, element);
            const float sum = (float)(a->scan.exclusive ? real : next);
            cvd_write_float(out->d_data, out->type, to, sum, a->activation);
            real = next;
        }
    }
}
