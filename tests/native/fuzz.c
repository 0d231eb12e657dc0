/* Puts files through every kernel, for the sanitizers to watch. fuzz.py runs it under libFuzzer. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jpeg.h"

static Pixels new_pixels(size_t height, size_t width, size_t channels) {
    return (Pixels){malloc(height * width * channels), height, width, channels};
}

static size_t regions_decoded, crops_placed, seeks_forged, chunks_read;

/* Choices that depend on the file alone, so that a failure can be repeated. */
static uint64_t choices;

static size_t below(size_t limit) {
    choices = choices * 6364136223846793005u + 1442695040888963407u;
    return (choices >> 33) % limit;
}

static bool same(Pixels one, Pixels other) {
    return !memcmp(one.samples, other.samples, one.height * one.width * one.channels);
}

/* In memory of its exact size, so that any overrun shows. */
static uint8_t *copy_of(const uint8_t *bytes, size_t size) { return memcpy(malloc(size), bytes, size); }

static void decode_region(Bytes file, Bytes points, const Frame *frame) {
    size_t reduction = 1 << below(4);
    size_t height = divided_up(frame->height, reduction), width = divided_up(frame->width, reduction);
    Region region = {frame->height, frame->width, below(2) * below(height), below(2) * below(width) / 2 * 2, reduction};
    height -= region.top;
    width -= region.left;
    Pixels out = new_pixels(height - below(2) * below(height), width - below(2) * below(width), frame->channels);
    Pixels sought = new_pixels(out.height, out.width, out.channels);
    bool decoded = jpeg_decode(file, (Bytes){0}, region, out);
    regions_decoded += decoded;
    if (points.size) {
        if (jpeg_decode(file, points, region, sought) != decoded || (decoded && !same(out, sought))) abort();
        /* Points that lie, under a right checksum. */
        uint8_t *forged = copy_of(points.start, points.size);
        for (size_t left = 1 + below(points.size); left; left--) forged[8 + below(points.size - 8)] = below(256);
        if (!below(8)) forged[4 + below(4)] = below(4);
        seal_points(file, forged, points.size);
        jpeg_decode(file, (Bytes){forged, points.size}, region, sought);
        seeks_forged++;
        free(forged);
    }
    free(out.samples);
    free(sought.samples);
}

/* Its window may have fractions, be empty or reach past the image. */
static Placement any_placement(size_t height, size_t width, Pixels canvas) {
    Placement place = {.image_height = height, .image_width = width, .mirror = below(2)};
    place.left = below(3 * width) / 3.0 * below(2);
    place.top = below(3 * height) / 3.0 * below(2);
    place.right = width + below(2) - below(3 * width) / 3.0 * below(2);
    place.bottom = height + below(2) - below(3 * height) / 3.0 * below(2);
    place.above = below(2) * below(canvas.height);
    place.before = below(2) * below(canvas.width);
    place.height = canvas.height - place.above;
    place.width = canvas.width - place.before;
    return place;
}

static Pixels any_canvas(size_t channels) {
    return new_pixels(1 + below(2 << below(6)), 1 + below(2 << below(6)), channels);
}

static void as_jpeg(Bytes file) {
    Frame frame;
    uint8_t *room = malloc(file.size / BYTES_PER_SEEK_BYTE), *other_room = malloc(file.size / BYTES_PER_SEEK_BYTE);
    Check checks[2] = {{.file = file, .points = room}, {.file = file, .points = other_room}};
    jpegs_check(checks, 1 + file.size % 2);
    free(other_room);
    size_t size = checks->points_size;
    uint8_t *points = copy_of(room, size);
    if (read_frame(file, &frame) && frame.height * frame.width < 1 << 20) {
        decode_region(file, (Bytes){points, size}, &frame);
        Pixels canvas = any_canvas(frame.channels);
        Placement place = any_placement(frame.height, frame.width, canvas);
        crops_placed += jpeg_place(file, (Bytes){points, size}, &place, canvas);
        free(canvas.samples);
    }
    free(room);
    free(points);
}

static void as_pixels(const uint8_t *file, size_t size) {
    size_t channels = 1 + 2 * below(2), width = 1 + below(70), height = smaller(size / width / channels, 70);
    if (!height) return;
    Pixels image = {copy_of(file, height * width * channels), height, width, channels}, canvas = any_canvas(channels);
    Placement place = any_placement(height, width, canvas);
    pixels_place(image, &place, canvas);
    free(image.samples);
    free(canvas.samples);
}

static void as_rows_to_pick(const uint8_t *file, size_t size) {
    size_t row_size = (size_t[]){1, 4, 8, 63, 64, 1100}[below(6)], stored = size / row_size, count = below(40);
    if (!stored) return;
    uint8_t *from = copy_of(file, stored * row_size), *out = malloc(count * row_size);
    int64_t *rows = malloc(count * sizeof *rows);
    for (size_t at = 0; at < count; at++) rows[at] = below(stored);
    pick_rows(from, stored * row_size, rows, count, out, row_size);
    for (size_t at = 0; at < count; at++) {
        if (memcmp(out + at * row_size, from + rows[at] * row_size, row_size)) abort();
    }
    free(from);
    free(out);
    free(rows);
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
    choices = size;
    for (size_t at = size - smaller(size, 8); at < size; at++) choices = choices * 257 + file[at];
    as_jpeg((Bytes){file, size});
    as_pixels(file, size);
    as_rows_to_pick(file, size);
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
    printf("%zu %zu %zu %zu\n", regions_decoded, crops_placed, seeks_forged, chunks_read);
    return 0;
}
#endif
