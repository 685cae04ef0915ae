/* skipped_blocks.h: notices the weights of a deeper network of the same family. ResNet-34's file
 * holds every tensor of ResNet-18's, in the right shape, and with them ResNet-18 gives nonsense. */
#pragma once

#include "formats/layer_list/layer_list.h"
#include "formats/safetensors.h"

/* Fails if the file has the next block of a numbered stage, such as layer1.2 after layer1.1, which
 * the list passes over on its way to later weights. A list that ends early, to give features, skips
 * nothing. */
cvd_status cvd_check_no_skipped_blocks(const cvd_layer_list *list, cvd_safetensors *file,
                                       cvd_error *err);
