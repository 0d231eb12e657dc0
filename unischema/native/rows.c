/* Picking rows in a random order. Each is asked for ahead of its turn, since nearly all miss the cache. */

#include <string.h>

#include "kernels.h"

enum { ROWS_AHEAD = 4, CACHE_LINE = 64, CACHE_SIZE = 1 << 20, MOST_BYTES_AHEAD = 1024 };

ALWAYS_INLINE void pick(const uint8_t *from, const int64_t *rows, size_t count, uint8_t *out, size_t row_size) {
    for (size_t at = 0; at < count; at++) {
        if (row_size >= CACHE_LINE && at + ROWS_AHEAD < count) {
            for (size_t byte = 0; byte < row_size && byte < MOST_BYTES_AHEAD; byte += CACHE_LINE) {
                __builtin_prefetch(from + rows[at + ROWS_AHEAD] * row_size + byte);
            }
        }
        memcpy(out + at * row_size, from + rows[at] * row_size, row_size);
    }
}

void pick_rows(const uint8_t *from, size_t size, const int64_t *rows, size_t count, uint8_t *out, size_t row_size) {
    if (row_size < CACHE_LINE && size <= CACHE_SIZE && count >= size / CACHE_LINE) {
        /* Most lines will be needed, and they come much faster in order. */
        for (size_t byte = 0; byte < size; byte += CACHE_LINE) (void)((const volatile uint8_t *)from)[byte];
    }
    if (row_size == 4) {
        pick(from, rows, count, out, 4);
    } else if (row_size == 8) {
        pick(from, rows, count, out, 8);
    } else {
        pick(from, rows, count, out, row_size);
    }
}
