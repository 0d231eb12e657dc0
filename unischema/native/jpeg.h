/* The stages of JPEG decoding: markers, Huffman codes, the inverse transform, colour. */

#ifndef UNISCHEMA_JPEG_H
#define UNISCHEMA_JPEG_H

#include "kernels.h"

/* Two blocks that lie side by side are transformed together, so their rows of 8 alternate in memory. */
enum { PAIR_ROW = 16, PAIR = 8 * PAIR_ROW };

/* For each zigzag position, its place in the left block of a pair. Positions past 63 go to place 0. */
extern const uint8_t PLACE_IN_PAIR[256];

typedef struct {
    unsigned across, down;     /* blocks in a unit (an MCU) */
    const uint8_t *quantizers; /* 64, in zigzag order */
    unsigned dc_table, ac_table;
} Component;

enum { HUFFMAN_TABLES = 2 };

typedef struct {
    size_t height, width;
    size_t units_across, units_down;
    size_t restart_interval;
    unsigned channels;
    Component components[3];
    /* Each is 16 counts, then that many symbols. Those that a component names are there. */
    const uint8_t *dc_tables[HUFFMAN_TABLES], *ac_tables[HUFFMAN_TABLES];
    Bytes exif, xmp;
    const uint8_t *scan, *end;
} Frame;

bool read_frame(Bytes file, Frame *frame);

typedef struct Codes Codes;

typedef struct {
    const Frame *frame;
    const Codes *dc[3], *ac[3];
    uint8_t *bits;    /* the scan without its stuffing and its restart markers */
    size_t *run_ends; /* in bits. A run is the units between two restart markers */
    size_t units, units_per_run;
    /* Where the reading has got to. */
    size_t unit, position;
    size_t run_end, unit_after_run;
    int predictions[3];
} Scan;

/* So many bytes may be read past the last run: a block is at most 64 codes of 27 bits, and a load takes 8 bytes. */
enum { SCAN_PADDING = 256 };

/* A scan must be closed even if it didn't open. */
bool open_scan(Scan *scan, const Frame *frame);
void close_scan(Scan *scan);
/* A thread keeps the Huffman tables of so many files at once. */
enum { LANES = 2 };
bool find_codes(Scan *scan, unsigned lane);
/* Puts a scan at the start of a unit. */
void start_at(Scan *scan, size_t unit, size_t position, const int predictions[3]);

/* The coefficients of a row of units: for each component, rows of pairs that are `strides` apart. */
typedef struct {
    int16_t *pairs[3];
    size_t strides[3];
} Blocks;

/* Blocks must hold zeros. Two scans are copies of one, at different places, and their blocks have the same strides. */
bool skip_units(Scan *scan, size_t count);
bool skip_units_in_both(Scan scans[2], size_t count);
bool read_units(Scan *scan, size_t count, const Blocks *blocks);
bool read_units_in_both(Scan scans[2], size_t count, const Blocks blocks[2]);

/* The state of a scan at every `spacing`th unit. With none, the spacing is 0. */
typedef struct {
    const uint8_t *points;
    size_t spacing;
} SeekPoints;

SeekPoints accept_points(Bytes file, Bytes stored, const Frame *frame);
/* Goes to the last point at or before a unit, if that lies ahead. */
bool jump_towards(Scan *scan, SeekPoints points, size_t unit);
/* Sets the checksum that ties stored points to their file. */
void seal_points(Bytes file, uint8_t *stored, size_t size);

/* One file that is being checked. */
typedef struct {
    Check *check; /* NULL while there is none */
    Frame frame;
    Scan scan;
    size_t spacing, next_point; /* in units */
    bool fits;                  /* whether its seek points can be stored */
    /* The block that is being read: its component, how many more that has in this unit, and the zigzag position. */
    unsigned component, blocks_left;
    size_t at;
} Checker;

/* False if the scan's first code is invalid. */
bool begin_check(Checker *checker);
/* Reads on in one file, or in two by turns. Gives the one that has ended, and sets whether that is flawless. */
Checker *check_until_one_ends(Checker checkers[LANES]);
/* Notes the seek point that the scan has reached. */
void reach_point(Checker *checker);

/* Turns pairs into blocks of samples, `side` by `side`, and zeroes them.
   False if their values are beyond any real picture. */
bool transform_pairs(int16_t *pairs, size_t count, const int16_t quantizers[PAIR], size_t side, uint8_t *out,
                     size_t stride);

/* How chroma is brought to the size of luma. */
typedef enum { NOT_STRETCHED, REPEATED_ACROSS, STRETCHED_ACROSS, STRETCHED_BOTH_WAYS } Stretch;

/* The chroma rows that one row of pixels lies between. They are the same if chroma has the full height. */
typedef struct {
    const uint8_t *near, *far;
} ChromaRows;

/* Every row may be read from one byte before its start to ROW_SLACK bytes past its end. */
enum { ROW_SLACK = 64 };

void convert_row(Stretch stretch, const uint8_t *y, ChromaRows blue, ChromaRows red, uint8_t *rgb, size_t width);

#endif
