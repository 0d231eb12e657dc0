/* Decoding a region of a JPEG, one row of units at a time, so that the work stays in the processor's cache. */

#include "jpeg.h"

#include <stdlib.h>
#include <string.h>

/* One component, across the units that are decoded. */
typedef struct {
    int16_t quantizers[PAIR];
    uint8_t *samples; /* a ring of two rows of units, since a pixel's chroma draws on the rows around it */
    size_t stride, ring_rows;
    size_t pairs;
    size_t width, height; /* to the image's edge, or the last decoded unit's */
} Plane;

typedef struct {
    Frame frame;
    Region region;
    Pixels out;
    size_t first_unit, units;
    Plane planes[3];
    int16_t *blocks[3];
    size_t block_strides[3];
} Decoding;

static size_t smaller(size_t one, size_t other) { return one < other ? one : other; }

static size_t divided_up(size_t size, size_t by) { return (size + by - 1) / by; }

static uint8_t *row_of(const Plane *plane, size_t row) {
    return plane->samples + (row & (plane->ring_rows - 1)) * plane->stride;
}

/* Lays out the planes and blocks in one piece of zeroed memory, which it returns. */
static void *allocate(Decoding *decoding) {
    const Frame *frame = &decoding->frame;
    const Component *luma = &frame->components[0];
    size_t width = smaller(frame->width - decoding->first_unit * 8 * luma->across, decoding->units * 8 * luma->across);
    size_t starts[3], size = 0;
    for (unsigned number = 0; number < frame->channels; number++) {
        const Component *component = &frame->components[number];
        Plane *plane = &decoding->planes[number];
        for (int at = 0; at < 64; at++) {
            plane->quantizers[PLACE_IN_PAIR[at]] = plane->quantizers[PLACE_IN_PAIR[at] + 8] = component->quantizers[at];
        }
        plane->pairs = divided_up(decoding->units * component->across, 2);
        plane->stride = plane->pairs * PAIR_ROW + ROW_SLACK;
        plane->ring_rows = 16 * component->down;
        plane->width = divided_up(width * component->across, luma->across);
        plane->height = divided_up(frame->height * component->down, luma->down);
        decoding->block_strides[number] = plane->pairs * PAIR;
        starts[number] = size;
        size += component->down * plane->pairs * PAIR * sizeof(int16_t) + ROW_SLACK + plane->ring_rows * plane->stride;
    }
    uint8_t *memory = calloc(size + 64, 1);
    for (unsigned number = 0; memory && number < frame->channels; number++) {
        decoding->blocks[number] = (int16_t *)(memory + -(uintptr_t)memory % 64 + starts[number]);
        int16_t *end = decoding->blocks[number] + frame->components[number].down * decoding->block_strides[number];
        decoding->planes[number].samples = (uint8_t *)end + ROW_SLACK;
    }
    return memory;
}

static bool transform_units(Decoding *decoding, size_t unit_row) {
    for (unsigned number = 0; number < decoding->frame.channels; number++) {
        const Plane *plane = &decoding->planes[number];
        unsigned down = decoding->frame.components[number].down;
        for (unsigned row = 0; row < down; row++) {
            int16_t *pairs = decoding->blocks[number] + row * decoding->block_strides[number];
            uint8_t *samples = row_of(plane, 8 * (unit_row * down + row));
            if (!transform_pairs(pairs, plane->pairs, plane->quantizers, samples, plane->stride)) return false;
        }
        for (size_t row = 0; number && row < 8; row++) { /* chroma at an edge is its own neighbour */
            uint8_t *samples = row_of(plane, 8 * unit_row + row);
            samples[-1] = samples[0];
            samples[plane->width] = samples[plane->width - 1];
        }
    }
    return true;
}

static ChromaRows chroma_rows(const Plane *plane, const Component *luma, size_t row, size_t left) {
    size_t near = row, far = row, column = luma->across == 2 ? left / 2 : left;
    if (luma->down == 2) {
        near = row / 2;
        far = row % 2 ? smaller(near + 1, plane->height - 1) : near - (near > 0);
    }
    return (ChromaRows){row_of(plane, near) + column, row_of(plane, far) + column};
}

static void put_row(const Decoding *decoding, size_t row) {
    const Component *luma = &decoding->frame.components[0];
    const Plane *planes = decoding->planes;
    Pixels out = decoding->out;
    size_t left = decoding->region.left - decoding->first_unit * 8 * luma->across;
    const uint8_t *y = row_of(&planes[0], row) + left;
    uint8_t *pixels = out.samples + (row - decoding->region.top) * out.width * out.channels;
    if (out.channels == 1) {
        memcpy(pixels, y, out.width);
    } else {
        convert_row(luma, y, chroma_rows(&planes[1], luma, row, left), chroma_rows(&planes[2], luma, row, left), pixels,
                    out.width);
    }
}

static bool decode_rows(Decoding *decoding, Scan *scan) {
    const Frame *frame = &decoding->frame;
    size_t unit_height = 8 * frame->components[0].down, reach = frame->components[0].down - 1;
    size_t row = decoding->region.top, bottom = row + decoding->out.height;
    size_t unit_row = (row - smaller(row, reach)) / unit_height;
    if (!skip_units(scan, unit_row * frame->units_across)) return false;
    for (; row < bottom; unit_row++) {
        if (!skip_units(scan, decoding->first_unit) ||
            !read_units(scan, decoding->units, decoding->blocks, decoding->block_strides) ||
            !skip_units(scan, frame->units_across - decoding->first_unit - decoding->units) ||
            !transform_units(decoding, unit_row)) {
            return false;
        }
        size_t ready = unit_row + 1 < frame->units_down ? (unit_row + 1) * unit_height - reach : bottom;
        for (; row < smaller(ready, bottom); row++) put_row(decoding, row);
    }
    /* Damage above may have thrown the codes out of step, and that shows only at the end. */
    return skip_units(scan, (frame->units_down - unit_row) * frame->units_across) && scan_is_finished(scan);
}

static bool fits(const Frame *frame, Region region, Pixels out) {
    return frame->height == region.image_height && frame->width == region.image_width &&
           frame->channels == out.channels && region.left % 2 == 0 && out.height && out.width &&
           out.height <= frame->height && region.top <= frame->height - out.height && out.width <= frame->width &&
           region.left <= frame->width - out.width;
}

bool jpeg_decode(const uint8_t *file, size_t size, Region region, Pixels out) {
    Decoding decoding = {.region = region, .out = out};
    const Frame *frame = &decoding.frame;
    if (!read_frame(file, size, &decoding.frame) || !fits(frame, region, out)) return false;
    size_t unit_width = 8 * frame->components[0].across, reach = frame->components[0].across - 1;
    size_t right = smaller(region.left + out.width + reach, frame->width);
    decoding.first_unit = (region.left - smaller(region.left, reach)) / unit_width;
    decoding.units = divided_up(right, unit_width) - decoding.first_unit;
    Scan scan;
    void *memory = allocate(&decoding);
    bool decoded = open_scan(&scan, frame) && memory && decode_rows(&decoding, &scan);
    close_scan(&scan);
    free(memory);
    return decoded;
}

bool jpeg_check(const uint8_t *file, size_t size) {
    Frame frame;
    Scan scan;
    if (!read_frame(file, size, &frame)) return false;
    bool flawless =
        open_scan(&scan, &frame) && skip_units(&scan, frame.units_across * frame.units_down) && scan_is_finished(&scan);
    close_scan(&scan);
    return flawless;
}
