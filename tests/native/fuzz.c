/* Puts files through every kernel, for the sanitizers to watch. See docs/kernels.md for fuzzing with it. */

#include <stdio.h>
#include <stdlib.h>

#include "jpeg.h"

static Pixels new_pixels(size_t height, size_t width, size_t channels) {
    return (Pixels){malloc(height * width * channels), height, width, channels};
}

static size_t regions_decoded, chunks_read;

static void as_jpeg(const uint8_t *file, size_t size) {
    Frame frame;
    jpeg_check(file, size);
    if (read_frame(file, size, &frame) && frame.height * frame.width < 1 << 20) {
        for (size_t margin = 0; margin < 2; margin++) {
            size_t top = margin * size % frame.height, left = margin * (size / 3) % frame.width / 2 * 2;
            Pixels out = new_pixels((frame.height - top + margin) / (1 + margin),
                                    (frame.width - left + margin) / (1 + margin), frame.channels);
            regions_decoded += jpeg_decode(file, size, (Region){frame.height, frame.width, top, left}, out);
            free(out.samples);
        }
    }
}

static void as_png_rows(const uint8_t *file, size_t size) {
    size_t width = 1 + size % 5, channels = 1 + size / 5 % 8, row = 1 + width * channels;
    if (size >= row) {
        uint8_t *rows = malloc(size / row * row);
        for (size_t at = 0; at < size / row * row; at++) rows[at] = at % row ? file[at] : file[at] % 5;
        Pixels out = new_pixels(size / row, width, channels);
        png_unfilter(rows, out);
        free(out.samples);
        free(rows);
    }
}

/* Of 100 rows: numbers of 4 and 8 bytes, cells of 6, and cells in place. */
static void as_column_chunk(const uint8_t *file, size_t size) {
    const uint8_t *length = (const uint8_t *)"\6\0\0";
    for (size_t kind = 0; kind < 8; kind++) {
        size_t row_size = (size_t[]){4, 8, 6, 16}[kind / 2];
        const uint8_t *prefix = row_size == 16 ? NULL : length;
        Chunk chunk = {file, size, kind % 2, prefix, row_size == 6 ? 4 : 0, malloc(100 * row_size), 100, row_size};
        char done;
        parquet_read(&chunk, 1, &done);
        chunks_read += done;
        free(chunk.out);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size) {
    static bool has_zstd;
    if (!has_zstd && !(has_zstd = find_zstd())) abort();
    as_jpeg(file, size);
    as_png_rows(file, size);
    as_column_chunk(file, size);
    return 0;
}

#ifndef WITH_LIBFUZZER
/* Reads files, each after its size, from stdin. */
int main(void) {
    for (uint32_t size; fread(&size, sizeof size, 1, stdin);) {
        uint8_t *file = malloc(size);
        if (fread(file, 1, size, stdin) != size) return 1;
        LLVMFuzzerTestOneInput(file, size);
        free(file);
    }
    printf("%zu %zu\n", regions_decoded, chunks_read);
    return 0;
}
#endif
