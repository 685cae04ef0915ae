/* kernels.h: the code behind the rows of table.h. */
#pragma once

#include "backend/portable/attention.h"
#include "backend/portable/conv3d.h"
#include "backend/portable/indexing/sampling.h"
#include "backend/portable/nest.h"
#include "backend/portable/table.h"
