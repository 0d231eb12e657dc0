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
#define BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

/* Rows of 8-bit samples, with no gaps between them. */
typedef struct {
    uint8_t *samples;
    size_t height, width, channels;
} Pixels;

typedef struct {
    const uint8_t *start;
    size_t size;
} Bytes;

static inline size_t smaller(size_t one, size_t other) { return one < other ? one : other; }

static inline size_t larger(size_t one, size_t other) { return one > other ? one : other; }

static inline size_t divided_up(size_t size, size_t by) { return (size + by - 1) / by; }

/* Which part of an image goes into some Pixels. The corner is counted after the reduction, and `left` is even. */
typedef struct {
    size_t image_height, image_width;
    size_t top, left;
    size_t reduction; /* 1, 2, 4 or 8 */
} Region;

/* A window of an image, and where it goes on a canvas once it is scaled. It is a row of a float64 array. */
typedef struct {
    double image_height, image_width;
    double left, top, right, bottom;
    double height, width; /* scaled */
    double above, before; /* the canvas's margins */
    double mirror;
} Placement;

/* A random crop's share of the area, and its width / height. */
typedef struct {
    double least, most, narrowest, widest;
    int flip;
} CropRanges;

/* Sets the window and the mirroring of each placement that has an image's size. */
void draw_windows(const uint64_t *seeds, CropRanges ranges, Placement *placements, size_t count);

/* The JPEG functions take only flawless baseline files. False means: ask libjpeg-turbo. */

/* No file's seek points take more than its size divided by this. */
enum { BYTES_PER_SEEK_BYTE = 40 };

typedef struct {
    Bytes file;
    uint8_t *points; /* has room for the seek points. A small file has none */
    size_t points_size;
    bool flawless;
} Check;
/* Reads every code of each file, and sets the last two members, which start as zeros. */
void jpegs_check(Check *checks, size_t count);
/* Points that are missing, damaged or another file's are not used. */
bool jpeg_decode(Bytes file, Bytes points, Region region, Pixels out);
bool jpeg_place(Bytes file, Bytes points, const Placement *placement, Pixels canvas);

/* The same for pixels, of one or three channels. Neither touches the canvas's margins. */
bool pixels_place(Pixels image, const Placement *placement, Pixels canvas);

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
