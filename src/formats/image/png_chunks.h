/* png_chunks.h: what libpng is not asked to do with a PNG file's chunks. It would inflate and keep
 * every text chunk, and it cannot tell a wrong checksum from wrong pixels.
 * Both functions take a whole file whose header libpng has accepted. */
#pragma once

#include "formats/image/orientation.h"

/* From EXIF or XMP in any chunk, before or after the pixels. It fails only for lack of memory. */
cvd_status cvd_png_find_orientation(cvd_byte_span file, int *out, cvd_error *err);

/* Passes if the chunks that make the pixels have the right CRCs. Where one is wrong, the data must
 * inflate to exactly raw_bytes and match its own Adler-32, which shows that only the CRC is. */
cvd_status cvd_png_check_sums(cvd_byte_span file, uint64_t raw_bytes, bool uses_palette,
                              cvd_error *err);
