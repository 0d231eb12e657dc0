/* What module.c calls. Nothing here touches Python, so all of it runs without the GIL. */

#ifndef UNISCHEMA_KERNELS_H
#define UNISCHEMA_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Set for each function, not by a compiler flag, so that any processor can load the module and be refused. */
#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2,movbe")))
#define ALWAYS_INLINE static inline __attribute__((always_inline))
/* Only then does an array of vectors stay in registers. */
#define UNROLLED _Pragma("GCC unroll 8")

/* Rows of 8-bit samples, with no gaps between them. */
typedef struct {
    uint8_t *samples;
    size_t height, width, channels;
} Pixels;

/* Which part of an image goes into some Pixels. */
typedef struct {
    size_t image_height, image_width;
    size_t top, left;
} Region;

/* The JPEG functions take only flawless baseline files. False means: ask libjpeg-turbo. */
bool jpeg_check(const uint8_t *file, size_t size);
bool jpeg_decode(const uint8_t *file, size_t size, Region region, Pixels out);

/* `filtered` holds a filter byte before each row. A pixel takes `out.channels` bytes, from 1 to 8. */
bool png_unfilter(const uint8_t *filtered, Pixels out);

/* A Parquet column chunk, and the array that its values are to fill. */
typedef struct {
    const uint8_t *stored;
    size_t stored_size;
    bool compressed; /* with zstd */
    /* What must stand before each value. With none, `out` gets where each binary cell starts and ends, as int64. */
    const uint8_t *prefix;
    size_t prefix_size;
    uint8_t *out;
    size_t rows, row_size;
} Chunk;

/* zstd is the system's, which is looked for at run time. Without it, compressed chunks are declined. */
bool find_zstd(void);
/* For each chunk, whether it was read. If not: ask Arrow. */
void parquet_read(const Chunk *chunks, size_t count, char *done);

/* The caller has checked the rows' range. */
void pick_rows(const uint8_t *from, size_t size, const int64_t *rows, size_t count, uint8_t *out, size_t row_size);

#endif
