/* Puts files through every kernel, for the sanitizers to watch. See docs/architecture.md for fuzzing with it. */

#include <stdio.h>
#include <stdlib.h>

#include "jpeg.h"

static Pixels new_pixels(size_t height, size_t width, size_t channels) {
    return (Pixels){malloc(height * width * channels), height, width, channels};
}

static size_t decoded_regions;

int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size) {
    Frame frame;
    jpeg_check(file, size);
    if (read_frame(file, size, &frame) && frame.height * frame.width < 1 << 20) {
        for (size_t margin = 0; margin < 2; margin++) {
            size_t top = margin * size % frame.height, left = margin * (size / 3) % frame.width / 2 * 2;
            Pixels out = new_pixels((frame.height - top + margin) / (1 + margin),
                                    (frame.width - left + margin) / (1 + margin), frame.channels);
            decoded_regions += jpeg_decode(file, size, (Region){frame.height, frame.width, top, left}, out);
            free(out.samples);
        }
    }
    size_t width = 1 + size % 5, channels = 1 + size / 5 % 8, row = 1 + width * channels;
    if (size >= row) {
        uint8_t *rows = malloc(size / row * row);
        for (size_t at = 0; at < size / row * row; at++) rows[at] = at % row ? file[at] : file[at] % 5;
        Pixels out = new_pixels(size / row, width, channels);
        png_unfilter(rows, out);
        free(out.samples);
        free(rows);
    }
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
    printf("%zu\n", decoded_regions);
    return 0;
}
#endif
