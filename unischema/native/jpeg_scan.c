/* A scan's bits, and the seek points by which a reader jumps into them. docs/format.md has their stored form. */

#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#include "jpeg.h"

enum { FIRST_RESTART = 0xD0, END_OF_IMAGE = 0xD9 };
enum { POINTS_VERSION = 1, CHECKSUM_SIZE = 4, POINTS_HEADER = 8, POINT_SIZE = 8 };
enum { POSITION_BITS = 28, PREDICTION_BITS = 12, PREDICTION_BIAS = 1 << (PREDICTION_BITS - 1) };
/* More would save little, and fewer aren't worth their header. */
enum { MOST_POINTS_IN_ROW = 16, LEAST_POINTS = 4 };
/* A file's share of the index also pays for its entry there, which takes the room of so many points. */
enum { ENTRY_POINTS = 6 };

/* Copies the bytes up to the next marker without their stuffing. Gives the marker's place, or NULL. */
WITH_AVX2 static const uint8_t *copy_run(const uint8_t *from, const uint8_t *end, uint8_t **to) {
    uint8_t *out = *to;
    while (end - from >= 2) {
        if (end - from >= 34) {
            __m256i bytes = _mm256_loadu_si256((const __m256i *)from);
            _mm256_storeu_si256((__m256i *)out, bytes);
            unsigned escapes = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
            if (!escapes) {
                from += 32, out += 32;
                continue;
            }
            from += _tzcnt_u32(escapes), out += _tzcnt_u32(escapes);
        }
        if (from[0] == 0xFF && from[1]) {
            *to = out;
            return from;
        }
        *out++ = *from;
        from += 1 + (*from == 0xFF);
    }
    return NULL;
}

void start_at(Scan *scan, size_t unit, size_t position, const int predictions[3]) {
    size_t run = unit / scan->units_per_run;
    scan->unit = unit;
    scan->position = position;
    scan->run_end = scan->run_ends[run];
    scan->unit_after_run = smaller((run + 1) * scan->units_per_run, scan->units);
    memcpy(scan->predictions, predictions, sizeof scan->predictions);
}

static bool open_scan_in_lane(Scan *scan, const Frame *frame, unsigned lane) {
    size_t units = frame->units_across * frame->units_down, size = frame->end - frame->scan;
    size_t per_run = frame->restart_interval ? smaller(frame->restart_interval, units) : units;
    size_t runs = divided_up(units, per_run);
    *scan = (Scan){.frame = frame, .units = units, .units_per_run = per_run};
    /* A unit takes at least two bits, and a run's marker two bytes. */
    if (units > 4 * size || runs > size / 2 || !find_codes(scan, lane)) return false;
    uint8_t *out = scan->bits = malloc(size + SCAN_PADDING);
    scan->run_ends = malloc(runs * sizeof(size_t));
    if (!out || !scan->run_ends) return false;
    const uint8_t *from = frame->scan;
    for (size_t run = 0; run < runs; run++, from += 2) {
        from = copy_run(from, frame->end, &out);
        if (!from || from[1] != (run + 1 < runs ? FIRST_RESTART + run % 8 : END_OF_IMAGE)) return false;
        scan->run_ends[run] = 8 * (size_t)(out - scan->bits);
    }
    memset(out, 0, SCAN_PADDING);
    start_at(scan, 0, 0, (int[3]){0});
    return true;
}

bool open_scan(Scan *scan, const Frame *frame) { return open_scan_in_lane(scan, frame, 0); }

void close_scan(Scan *scan) {
    free(scan->bits);
    free(scan->run_ends);
}

WITH_AVX2 static uint32_t crc32c(uint32_t start, const uint8_t *bytes, size_t size) {
    uint64_t crc = ~start, word;
    for (; size >= 8; bytes += 8, size -= 8) {
        memcpy(&word, bytes, 8);
        crc = _mm_crc32_u64(crc, word);
    }
    for (; size; size--) crc = _mm_crc32_u8(crc, *bytes++);
    return ~crc;
}

static uint32_t checksum_of(Bytes file, const uint8_t *stored, size_t size) {
    return crc32c(crc32c(0, file.start, file.size), stored + CHECKSUM_SIZE, size - CHECKSUM_SIZE);
}

void seal_points(Bytes file, uint8_t *stored, size_t size) {
    uint32_t checksum = checksum_of(file, stored, size);
    memcpy(stored, &checksum, CHECKSUM_SIZE);
}

/* The first unit needs no point. */
static size_t stored_size(const Frame *frame, size_t spacing) {
    return POINTS_HEADER + POINT_SIZE * ((frame->units_across * frame->units_down - 1) / spacing);
}

/* False if a number doesn't fit its bits. */
static bool note_point(const Scan *scan, uint8_t *out) {
    uint64_t point = scan->position;
    bool fits = !(point >> POSITION_BITS);
    for (int component = 0; component < 3; component++) {
        uint64_t biased = (unsigned)(scan->predictions[component] + PREDICTION_BIAS);
        fits &= !(biased >> PREDICTION_BITS);
        point |= biased << (POSITION_BITS + component * PREDICTION_BITS);
    }
    memcpy(out, &point, POINT_SIZE);
    return fits;
}

static void start_checking(Checker *checker) {
    size_t room = checker->check->file.size / BYTES_PER_SEEK_BYTE / POINT_SIZE, units = checker->scan.units;
    checker->spacing = units;
    if (room > ENTRY_POINTS + LEAST_POINTS) {
        checker->spacing =
            larger(divided_up(units, room - ENTRY_POINTS), checker->frame.units_across / MOST_POINTS_IN_ROW);
    }
    checker->fits = checker->spacing < units && !(checker->spacing >> 24);
    checker->next_point = checker->spacing;
}

void reach_point(Checker *checker) {
    size_t before = checker->next_point / checker->spacing - 1;
    checker->fits &= note_point(&checker->scan, checker->check->points + POINTS_HEADER + before * POINT_SIZE);
    checker->next_point += checker->spacing;
}

static void finish_checking(Checker *checker) {
    Check *check = checker->check;
    if (check->flawless && checker->fits) {
        uint32_t layout = POINTS_VERSION | checker->spacing << 8;
        memcpy(check->points + CHECKSUM_SIZE, &layout, sizeof layout);
        seal_points(check->file, check->points, check->points_size = stored_size(&checker->frame, checker->spacing));
    }
    close_scan(&checker->scan);
    checker->check = NULL;
}

void jpegs_check(Check *checks, size_t count) {
    Checker checkers[LANES] = {0};
    for (size_t taken = 0;;) {
        for (unsigned lane = 0; lane < LANES; lane++) {
            for (Checker *checker = &checkers[lane]; !checker->check && taken < count; taken++) {
                if (!read_frame(checks[taken].file, &checker->frame)) continue;
                checker->check = &checks[taken];
                bool opened = open_scan_in_lane(&checker->scan, &checker->frame, lane);
                if (opened) start_checking(checker);
                if (!opened || !begin_check(checker)) finish_checking(checker);
            }
        }
        if (!checkers[0].check && !checkers[1].check) return;
        finish_checking(check_until_one_ends(checkers));
    }
}

SeekPoints accept_points(Bytes file, Bytes stored, const Frame *frame) {
    uint32_t header[2];
    if (stored.size < POINTS_HEADER) return (SeekPoints){0};
    memcpy(header, stored.start, POINTS_HEADER);
    size_t spacing = header[1] >> 8;
    bool sound = (header[1] & 0xFF) == POINTS_VERSION && spacing && stored.size == stored_size(frame, spacing) &&
                 header[0] == checksum_of(file, stored.start, stored.size);
    return sound ? (SeekPoints){stored.start + POINTS_HEADER, spacing} : (SeekPoints){0};
}

bool jump_towards(Scan *scan, SeekPoints points, size_t unit) {
    size_t number = points.spacing ? unit / points.spacing : 0;
    if (number * points.spacing <= scan->unit) return true;
    uint64_t point;
    int predictions[3];
    memcpy(&point, points.points + POINT_SIZE * (number - 1), POINT_SIZE);
    for (int component = 0; component < 3; component++) {
        uint64_t biased = (point >> (POSITION_BITS + component * PREDICTION_BITS)) % (1 << PREDICTION_BITS);
        predictions[component] = (int)biased - PREDICTION_BIAS;
    }
    start_at(scan, number * points.spacing, point % (1 << POSITION_BITS), predictions);
    return scan->position < scan->run_end;
}
