#include "fuzz.h"

#include "formats/samples/npy.h"

/* Reads the first element and the farthest, which ASan sees if they lie outside the bytes. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cvd_npy array;
    cvd_error err;
    if (cvd_npy_parse(&array, data, size, &err) || cvd_shape_elements(&array.shape) == 0)
        return 0;
    int64_t last = 0;
    for (int axis = 0; axis < array.shape.rank; axis++)
        last += (array.shape.dims[axis] - 1) * array.strides[axis];
    cvd_npy_element(&array, 0);
    cvd_npy_element(&array, last);
    return 0;
}
