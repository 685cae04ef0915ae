#include "graph/loop_nest.h"

const char *cvd_operand_name(int operand)
{
    static const char *const names[CVD_MAX_NEST_OPERANDS] = {"x", "y", "z", "bias", "mask"};
    return names[operand];
}

cvd_loop_nest cvd_nest_elementwise(const cvd_shape *shape, int operand_count)
{
    const int channels = (int)shape->dims[1], pixels = (int)(cvd_shape_elements(shape) / channels);
    const cvd_access access = {.steps = {{.pixels = pixels > 1}, {.channels = channels > 1}}};
    return (cvd_loop_nest){.rank = 2,
                           .sizes = {pixels, channels},
                           .per_image = shape->dims[0] == CVD_BATCH,
                           .operand_count = operand_count,
                           .operands = {access, access},
                           .output = access};
}
