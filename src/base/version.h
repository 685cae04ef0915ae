/* version.h: the release that this source builds. */
#pragma once

#define CVD_VERSION "0.2.0"
