/* Undoing PNG's row filters. A pixel's bytes are worked on together, since each waits for the pixel before it. */

#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

enum { NONE, SUB, UP, AVERAGE, PAETH };

/* `size` is the pixel's, or 8 where the row goes on that far: one wide move is quicker than two narrow ones. */
WITH_AVX2 ALWAYS_INLINE __m128i load_pixel(const uint8_t *bytes, size_t size) {
    long long pixel = 0;
    memcpy(&pixel, bytes, size);
    return _mm_cvtepu8_epi16(_mm_cvtsi64_si128(pixel));
}

WITH_AVX2 ALWAYS_INLINE __m128i paeth(__m128i left, __m128i above, __m128i corner) {
    __m128i down = _mm_sub_epi16(left, corner), across = _mm_sub_epi16(above, corner);
    __m128i left_error = _mm_abs_epi16(across), above_error = _mm_abs_epi16(down);
    __m128i corner_error = _mm_abs_epi16(_mm_add_epi16(down, across));
    __m128i nearer = _mm_blendv_epi8(left, above, _mm_cmpgt_epi16(left_error, above_error));
    return _mm_blendv_epi8(nearer, corner, _mm_cmpgt_epi16(_mm_min_epi16(left_error, above_error), corner_error));
}

typedef struct {
    __m128i left, corner;
} Neighbours;

WITH_AVX2 ALWAYS_INLINE void undo_pixel(int filter, const uint8_t *stored, const uint8_t *upper, uint8_t *out,
                                        size_t size, Neighbours *known) {
    __m128i above = load_pixel(upper, size), guess = known->left;
    if (filter == AVERAGE) guess = _mm_srli_epi16(_mm_add_epi16(guess, above), 1);
    if (filter == PAETH) guess = paeth(guess, above, known->corner);
    *known = (Neighbours){_mm_add_epi8(guess, load_pixel(stored, size)), above};
    long long pixel = _mm_cvtsi128_si64(_mm_packus_epi16(known->left, known->left));
    memcpy(out, &pixel, size);
}

WITH_AVX2 ALWAYS_INLINE void undo_row(int filter, const uint8_t *stored, const uint8_t *upper, uint8_t *out,
                                      size_t size, size_t step) {
    Neighbours known = {_mm_setzero_si128(), _mm_setzero_si128()};
    size_t at = 0;
    for (; at + 8 <= size; at += step) undo_pixel(filter, stored + at, upper + at, out + at, 8, &known);
    for (; at < size; at += step) undo_pixel(filter, stored + at, upper + at, out + at, step, &known);
}

WITH_AVX2 bool png_unfilter(const uint8_t *filtered, Pixels out) {
    size_t size = out.width * out.channels, row = 0;
    uint8_t *zeros = calloc(size, 1);
    for (; zeros && row < out.height && *filtered <= PAETH; row++, filtered += 1 + size) {
        const uint8_t *stored = filtered + 1;
        uint8_t *samples = out.samples + row * size;
        const uint8_t *upper = row ? samples - size : zeros;
        switch (*filtered) {
            case NONE:
                memcpy(samples, stored, size);
                break;
            case SUB:
                undo_row(SUB, stored, upper, samples, size, out.channels);
                break;
            case UP:
                for (size_t at = 0; at < size; at++) samples[at] = stored[at] + upper[at];
                break;
            case AVERAGE:
                undo_row(AVERAGE, stored, upper, samples, size, out.channels);
                break;
            default:
                undo_row(PAETH, stored, upper, samples, size, out.channels);
        }
    }
    free(zeros);
    return row == out.height;
}
