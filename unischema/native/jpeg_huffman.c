/* From a scan's bits to coefficients.

Most of a decoder's time goes here, in waiting for each lookup and in mispredicted branches. So one lookup yields
up to two coefficients, the loop's only unpredictable branch is the end of the block, and where seek points allow it
two rows of units are read at once.
*/

#include <immintrin.h>
#include <string.h>

#include "jpeg.h"

enum { LOOKUP_BITS = 11, SKIP_BITS = 12, LARGEST_DC_SIZE = 11, LARGEST_AC_SIZE = 10 };
enum { END_OF_BLOCK = 0x00, SIXTEEN_ZEROS = 0xF0 };
/* The advance of an end of block: no run of coefficients gets this far. */
enum { ENDED = 128 };

#define AT(row, column) ((row)*PAIR_ROW + (column))
const uint8_t PLACE_IN_PAIR[256] = {
    AT(0, 0), AT(0, 1), AT(1, 0), AT(2, 0), AT(1, 1), AT(0, 2), AT(0, 3), AT(1, 2), AT(2, 1), AT(3, 0), AT(4, 0),
    AT(3, 1), AT(2, 2), AT(1, 3), AT(0, 4), AT(0, 5), AT(1, 4), AT(2, 3), AT(3, 2), AT(4, 1), AT(5, 0), AT(6, 0),
    AT(5, 1), AT(4, 2), AT(3, 3), AT(2, 4), AT(1, 5), AT(0, 6), AT(0, 7), AT(1, 6), AT(2, 5), AT(3, 4), AT(4, 3),
    AT(5, 2), AT(6, 1), AT(7, 0), AT(7, 1), AT(6, 2), AT(5, 3), AT(4, 4), AT(3, 5), AT(2, 6), AT(1, 7), AT(2, 7),
    AT(3, 6), AT(4, 5), AT(5, 4), AT(6, 3), AT(7, 2), AT(7, 3), AT(6, 4), AT(5, 5), AT(4, 6), AT(3, 7), AT(4, 7),
    AT(5, 6), AT(6, 5), AT(7, 4), AT(7, 5), AT(6, 6), AT(5, 7), AT(6, 7), AT(7, 6), AT(7, 7),
};

/* What the next bits hold: perhaps a first coefficient that lies wholly in them, and then a last one's code and sign.
   A value is its `size` bits plus an offset, which is 0 unless it is negative. */
typedef struct {
    uint8_t bits;    /* of both, with their values; 0 if the code is long or invalid */
    uint8_t advance; /* zigzag positions to the last */
    uint8_t size;
    uint8_t first_advance; /* where there is no first, a zero at the next position stands in */
    int16_t first_value;
    int16_t offset;
} Step;

/* For checking, which needs no values: all the coefficients whose codes lie in the next bits. */
typedef struct {
    uint8_t bits; /* 0 if the first code is long or invalid */
    uint8_t advance;
} Skip;

struct Codes {
    Step steps[1 << LOOKUP_BITS];
    uint32_t ends[17];      /* by length: one more than its last code */
    uint16_t no_longer[17]; /* by length: how many codes are no longer */
    uint8_t counts[16], symbols[256];
    bool is_ac, built, has_skips;
    Skip skips[1 << SKIP_BITS];
};

/* Most files of a dataset share their tables. */
static _Thread_local Codes kept_codes[LANES][2][HUFFMAN_TABLES];

ALWAYS_INLINE Step lone_step(const Codes *codes, unsigned symbol, unsigned length, bool positive) {
    unsigned size = codes->is_ac ? symbol & 15 : symbol;
    bool sound = codes->is_ac ? size <= LARGEST_AC_SIZE && (size || symbol == END_OF_BLOCK || symbol == SIXTEEN_ZEROS)
                              : size <= LARGEST_DC_SIZE;
    if (!sound) return (Step){0};
    unsigned advance = symbol == END_OF_BLOCK ? ENDED : (symbol >> 4) + 1;
    return (Step){length + size, advance, size, .first_advance = 1, .offset = (1 - (1 << size)) * !positive};
}

/* Sets the steps that begin with `first`, of which there is one for each spelling of `room` more bits. */
static void fill_steps(const Codes *codes, Step *steps, unsigned room, Step first, int first_value) {
    const uint8_t *symbol = codes->symbols;
    for (unsigned length = 1; length <= room; length++) {
        unsigned copies = 1u << (room - length);
        for (unsigned left = codes->counts[length - 1]; left; left--, symbol++, steps += copies) {
            Step step = lone_step(codes, *symbol, length, false);
            if (!step.bits || (step.size && length == room)) continue;
            if (first.bits) {
                step.bits += first.bits;
                step.advance += first.advance;
                step.first_advance = first.advance;
                step.first_value = first_value;
            }
            for (unsigned copy = 0; copy < copies / 2; copy++) steps[copy] = step;
            step.offset = 0;
            for (unsigned copy = copies / 2; copy < copies; copy++) steps[copy] = step;
        }
    }
}

static void pair_steps(Codes *codes) {
    for (unsigned index = 0, room; index < 1u << LOOKUP_BITS; index += 1u << room) {
        Step first = codes->steps[index];
        room = first.bits && first.bits < LOOKUP_BITS ? LOOKUP_BITS - first.bits : 0;
        if (room && first.advance != ENDED) {
            int value = (int)(index >> room & ((1u << first.size) - 1)) + first.offset;
            fill_steps(codes, codes->steps + index, room, first, value);
        }
    }
}

/* Sets the skips that begin with `before`, of which there is one for each spelling of `room` more bits. */
static void fill_skips(const Codes *codes, Skip *skips, unsigned room, Skip before) {
    const uint8_t *symbol = codes->symbols;
    for (unsigned copy = 0; copy < 1u << room; copy++) skips[copy] = before;
    for (unsigned length = 1; length <= room && before.advance < 48; length++) {
        for (unsigned left = codes->counts[length - 1]; left; left--, symbol++, skips += 1u << (room - length)) {
            Step step = lone_step(codes, *symbol, length, false);
            if (!step.bits) continue;
            unsigned rest = room - smaller(step.bits, room), copies = 1u << (room - length);
            Skip both = {before.bits + step.bits, before.advance + step.advance};
            fill_skips(codes, skips, rest, both);
            for (unsigned copy = 1u << rest; copy < copies; copy++) skips[copy] = skips[copy & ((1u << rest) - 1)];
        }
    }
}

static const Codes *codes_of(const uint8_t *table, bool is_ac, unsigned number, unsigned lane) {
    Codes *codes = &kept_codes[lane][is_ac][number];
    size_t count = 0;
    for (int length = 0; length < 16; length++) count += table[length];
    if (codes->built && !memcmp(codes->counts, table, 16) && !memcmp(codes->symbols, table + 16, count)) return codes;
    codes->built = codes->has_skips = false;
    codes->is_ac = is_ac;
    memcpy(codes->counts, table, 16);
    memcpy(codes->symbols, table + 16, count);
    for (unsigned length = 1; length <= 16; length++) {
        codes->ends[length] = 2 * codes->ends[length - 1] + table[length - 1];
        codes->no_longer[length] = codes->no_longer[length - 1] + table[length - 1];
        if (codes->ends[length] >= 1u << length) return NULL; /* too many: a code of all ones is reserved */
    }
    for (size_t symbol = 0; symbol < count; symbol++) {
        if (!is_ac && codes->symbols[symbol] > 15) return NULL;
    }
    memset(codes->steps, 0, sizeof codes->steps);
    fill_steps(codes, codes->steps, LOOKUP_BITS, (Step){0}, 0);
    if (is_ac) pair_steps(codes);
    codes->built = true;
    return codes;
}

/* One coefficient, without the lookup. */
ALWAYS_INLINE Step searched_step(const Codes *codes, uint64_t window, unsigned shortest) {
    if (window >> 48 >= codes->ends[16]) return (Step){0};
    if (window >> 1 >> (64 - shortest) < codes->ends[shortest - 1]) return (Step){0};
    unsigned length = shortest;
    UNROLLED for (unsigned tried = shortest; tried < 16; tried++) {
        length += window >> (64 - tried) >= codes->ends[tried];
    }
    unsigned from_last = codes->ends[length] - (window >> (64 - length));
    return lone_step(codes, codes->symbols[codes->no_longer[length] - from_last], length, window << length >> 63);
}

/* An invalid code takes no bits, and ends its block at a position that no sound block ends at. */
WITH_AVX2 ALWAYS_INLINE void search_step(const Codes *codes, uint64_t window, unsigned shortest, Step *step) {
    *step = searched_step(codes, window, shortest);
    if (!step->bits) step->advance = 64;
}

/* At least 57 bits from a position on. */
WITH_AVX2 ALWAYS_INLINE uint64_t window_at(const uint8_t *run, size_t position) {
    uint64_t bytes;
    memcpy(&bytes, run + position / 8, 8);
    return __builtin_bswap64(bytes) << position % 8;
}

/* One place in a scan, and the block that is being read there. */
typedef struct {
    size_t position;
    uint64_t next; /* the next bits at the top, and those just taken at the bottom */
    size_t at;     /* the zigzag position of the last coefficient */
    int16_t *block;
} Lane;

/* The lookup draws on the last window, so that it needn't wait for the next to be loaded. */
WITH_AVX2 ALWAYS_INLINE const Step *take_step(Lane *lane, const uint8_t *bits, const Codes *codes, Step *rare) {
    const Step *step = &codes->steps[lane->next >> (64 - LOOKUP_BITS)];
    uint64_t window = window_at(bits, lane->position);
    size_t count = step->bits;
    if (__builtin_expect(!count, 0)) {
        search_step(codes, window, LOOKUP_BITS, rare);
        step = rare;
        count = rare->bits;
    }
    lane->next = window << count | window >> (-count & 63);
    lane->position += count;
    return step;
}

WITH_AVX2 ALWAYS_INLINE int last_value(const Lane *lane, const Step *step) {
    return (int)_bzhi_u32(lane->next, step->size) + step->offset;
}

WITH_AVX2 ALWAYS_INLINE bool start_block(Scan *scan, Lane *lane, unsigned component) {
    Step rare;
    const Step *step = take_step(lane, scan->bits, scan->dc[component], &rare);
    scan->predictions[component] += last_value(lane, step);
    lane->at = 0;
    return step->bits;
}

/* True once the block has ended, which an invalid code also does. Unless they are kept, values are only passed over. */
WITH_AVX2 ALWAYS_INLINE bool read_step(Lane *lane, const uint8_t *bits, const Codes *ac, bool keep) {
    Step rare;
    const Step *step = take_step(lane, bits, ac, &rare);
    if (keep) lane->block[PLACE_IN_PAIR[lane->at + step->first_advance]] = step->first_value;
    lane->at += step->advance;
    if (keep) lane->block[PLACE_IN_PAIR[lane->at]] = last_value(lane, step);
    if (__builtin_expect(lane->at < 63, 1)) return false;
    size_t before = lane->at - step->advance;
    /* If the step's first coefficient filled the block, it took the next block's bits for its last. Take one alone. */
    if (__builtin_expect(before + step->first_advance >= 63, 0)) {
        lane->position -= step->bits;
        search_step(ac, window_at(bits, lane->position), 1, &rare);
        lane->next = window_at(bits, lane->position += rare.bits);
        lane->at = before + rare.advance;
    }
    return true;
}

WITH_AVX2 ALWAYS_INLINE bool end_block(const Scan *scan, const Lane *lane, unsigned component, bool keep) {
    int average = scan->predictions[component];
    if (keep) lane->block[0] = average; /* only now, since place 0 took what fell past the end */
    return (lane->at >= ENDED || lane->at == 63) && lane->position <= scan->run_end && average == (int16_t)average;
}

WITH_AVX2 ALWAYS_INLINE bool read_block(Scan *scan, Lane *lane, unsigned component, bool keep) {
    const Codes *ac = scan->ac[component];
    const uint8_t *bits = scan->bits;
    if (!start_block(scan, lane, component)) return false;
    while (!read_step(lane, bits, ac, keep)) continue;
    return end_block(scan, lane, component, keep);
}

/* Two blocks, step by step in turn. While one waits for its lookup, the processor works on the other. */
WITH_AVX2 ALWAYS_INLINE bool read_two_blocks(Scan scans[2], Lane *upper, Lane *lower, unsigned component, bool keep) {
    const Codes *ac = scans->ac[component];
    const uint8_t *bits = scans->bits;
    if (!start_block(&scans[0], upper, component) || !start_block(&scans[1], lower, component)) return false;
    for (;;) {
        if (read_step(upper, bits, ac, keep)) {
            while (!read_step(lower, bits, ac, keep)) continue;
            break;
        }
        if (read_step(lower, bits, ac, keep)) {
            while (!read_step(upper, bits, ac, keep)) continue;
            break;
        }
    }
    return end_block(&scans[0], upper, component, keep) && end_block(&scans[1], lower, component, keep);
}

/* A run ends within its last byte, and the next starts afresh. */
static bool end_run(Scan *scan) {
    if (scan->run_end - scan->position >= 8) return false;
    if (scan->unit < scan->units) start_at(scan, scan->unit, scan->run_end, (int[3]){0});
    return true;
}

WITH_AVX2 ALWAYS_INLINE Lane start_unit(const Scan *scan) {
    return (Lane){.position = scan->position, .next = window_at(scan->bits, scan->position)};
}

ALWAYS_INLINE bool end_unit(Scan *scan, const Lane *lane) {
    scan->position = lane->position;
    return ++scan->unit < scan->unit_after_run || end_run(scan);
}

WITH_AVX2 ALWAYS_INLINE bool walk_units(Scan *scans, bool two, size_t count, bool keep, const Blocks *blocks) {
    const Frame *frame = scans->frame;
    for (size_t unit = 0; unit < count; unit++) {
        Lane upper = start_unit(&scans[0]), lower = start_unit(&scans[two]);
        for (unsigned component = 0; component < frame->channels; component++) {
            unsigned across = frame->components[component].across, down = frame->components[component].down;
            for (unsigned number = 0; number < across * down; number++) {
                if (keep) {
                    size_t column = unit * across + number % 2;
                    size_t place = number / 2 * blocks->strides[component] + column / 2 * PAIR + column % 2 * 8;
                    upper.block = blocks[0].pairs[component] + place;
                    lower.block = blocks[two].pairs[component] + place;
                }
                if (two ? !read_two_blocks(scans, &upper, &lower, component, keep)
                        : !read_block(scans, &upper, component, keep)) {
                    return false;
                }
            }
        }
        if (!end_unit(&scans[0], &upper) || (two && !end_unit(&scans[1], &lower))) return false;
    }
    return true;
}

WITH_AVX2 bool skip_units(Scan *scan, size_t count) { return walk_units(scan, false, count, false, NULL); }

WITH_AVX2 bool skip_units_in_both(Scan scans[2], size_t count) { return walk_units(scans, true, count, false, NULL); }

WITH_AVX2 bool read_units(Scan *scan, size_t count, const Blocks *blocks) {
    return walk_units(scan, false, count, true, blocks);
}

WITH_AVX2 bool read_units_in_both(Scan scans[2], size_t count, const Blocks blocks[2]) {
    return walk_units(scans, true, count, true, blocks);
}

/* As `read_step` without values, but further. */
WITH_AVX2 ALWAYS_INLINE bool skip_step(Lane *lane, const uint8_t *bits, const Codes *ac) {
    Skip skip = ac->skips[lane->next >> (64 - SKIP_BITS)];
    size_t at = lane->at + skip.advance;
    /* A skip that goes beyond a full block has taken bits of the next. */
    if (__builtin_expect(!skip.bits || at % ENDED > 62, 0)) return read_step(lane, bits, ac, false);
    lane->next = window_at(bits, lane->position) << skip.bits;
    lane->position += skip.bits;
    lane->at = at;
    return at >= ENDED;
}

WITH_AVX2 bool begin_check(Checker *checker) {
    for (unsigned component = 0; component < checker->frame.channels; component++) {
        Codes *codes = (Codes *)checker->scan.ac[component];
        if (!codes->has_skips) fill_skips(codes, codes->skips, SKIP_BITS, (Skip){0});
        codes->has_skips = true;
    }
    Lane lane = start_unit(&checker->scan);
    checker->component = checker->at = 0;
    checker->blocks_left = checker->frame.components[0].across * checker->frame.components[0].down;
    bool sound = start_block(&checker->scan, &lane, 0);
    checker->scan.position = lane.position;
    return sound;
}

/* From a block that has ended, past the first code of the next. False at the scan's end, or at a flaw. */
WITH_AVX2 ALWAYS_INLINE bool next_block(Checker *checker, Lane *lane, const Codes **ac) {
    Scan *scan = &checker->scan;
    if (!end_block(scan, lane, checker->component, false)) return false;
    if (!--checker->blocks_left) {
        if (++checker->component == checker->frame.channels) {
            if (!end_unit(scan, lane)) return false;
            if (scan->unit == scan->units) return !(checker->check->flawless = true);
            if (scan->unit == checker->next_point) reach_point(checker);
            *lane = start_unit(scan);
            checker->component = 0;
        }
        const Component *component = &checker->frame.components[checker->component];
        checker->blocks_left = component->across * component->down;
        *ac = scan->ac[checker->component];
    }
    return start_block(scan, lane, checker->component);
}

WITH_AVX2 ALWAYS_INLINE Lane resumed(const Checker *checker) {
    Lane lane = start_unit(&checker->scan);
    lane.at = checker->at;
    return lane;
}

/* Keeps the place of one checker, and gives the other. */
ALWAYS_INLINE Checker *paused(Checker *checker, const Lane *lane, Checker *other) {
    checker->scan.position = lane->position;
    checker->at = lane->at;
    return other;
}

/* Two files take their steps in turn. While one waits for its lookup, the processor works on the other. */
WITH_AVX2 Checker *check_until_one_ends(Checker checkers[LANES]) {
    Checker *one = &checkers[!checkers[0].check], *other = &checkers[checkers[1].check != NULL];
    Lane first = resumed(one), second = resumed(other);
    const uint8_t *first_bits = one->scan.bits, *second_bits = other->scan.bits;
    const Codes *first_ac = one->scan.ac[one->component], *second_ac = other->scan.ac[other->component];
    while (one == other) {
        if (skip_step(&first, first_bits, first_ac) && !next_block(one, &first, &first_ac)) return one;
    }
    for (;;) {
        if (skip_step(&first, first_bits, first_ac) && !next_block(one, &first, &first_ac)) {
            return paused(other, &second, one);
        }
        if (skip_step(&second, second_bits, second_ac) && !next_block(other, &second, &second_ac)) {
            return paused(one, &first, other);
        }
    }
}

bool find_codes(Scan *scan, unsigned lane) {
    const Frame *frame = scan->frame;
    for (unsigned number = 0; number < frame->channels; number++) {
        const Component *component = &frame->components[number];
        scan->dc[number] = codes_of(frame->dc_tables[component->dc_table], false, component->dc_table, lane);
        scan->ac[number] = codes_of(frame->ac_tables[component->ac_table], true, component->ac_table, lane);
        if (!scan->dc[number] || !scan->ac[number]) return false;
    }
    return true;
}
