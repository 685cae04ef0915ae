#include "graph/type.h"

#include <string.h>

const cvd_type_facts *cvd_type_of(cvd_type type)
{
    static const cvd_type_facts types[CVD_TYPE_COUNT] = {
        [CVD_TYPE_FLOAT] = {"FP32", 4, 0, 0},
        [CVD_TYPE_FLOAT16] = {"FP16", 2, 0, 0},
        [CVD_TYPE_BOOL] = {"BOOL", 1, 0, 1},
        [CVD_TYPE_INT8] = {"INT8", 1, INT8_MIN, INT8_MAX},
        [CVD_TYPE_UINT8] = {"UINT8", 1, 0, UINT8_MAX},
        [CVD_TYPE_INT16] = {"INT16", 2, INT16_MIN, INT16_MAX},
        [CVD_TYPE_UINT16] = {"UINT16", 2, 0, UINT16_MAX},
        [CVD_TYPE_INT32] = {"INT32", 4, INT32_MIN, INT32_MAX},
        [CVD_TYPE_UINT32] = {"UINT32", 4, 0, UINT32_MAX},
        [CVD_TYPE_INT64] = {"INT64", 8, INT64_MIN, INT64_MAX},
    };
    return &types[type];
}

bool cvd_type_find(const char *name, cvd_type *out)
{
    for (cvd_type type = 0; type < CVD_TYPE_COUNT; type++) {
        if (strcmp(name, cvd_type_of(type)->name) == 0) {
            *out = type;
            return true;
        }
    }
    return false;
}
