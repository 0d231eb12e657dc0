/* A column chunk of required values: those of one size are decoded into an array, and others found in place.

The layout and the field numbers are those of the Parquet format's parquet.thrift and Encodings.md.
*/

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

enum { DATA_PAGE = 0, DICTIONARY_PAGE = 2, DATA_PAGE_V2 = 3 };
enum { PLAIN = 0, PLAIN_DICTIONARY = 2, RLE_DICTIONARY = 8 };
enum { THRIFT_TRUE = 1, THRIFT_FALSE = 2, THRIFT_I32 = 5, THRIFT_I64 = 6, THRIFT_BINARY = 8, THRIFT_STRUCT = 12 };
enum { MOST_FIELDS = 16, MOST_DEPTH = 3, ABSENT = -1 };

static struct {
    void *(*new_context)(void);
    size_t (*free_context)(void *);
    size_t (*decompress)(void *context, void *out, size_t room, const void *stored, size_t size);
} zstd;

bool find_zstd(void) {
    void *library = dlopen("libzstd.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) library = dlopen("libzstd.1.dylib", RTLD_NOW | RTLD_LOCAL);
    if (!library) return false;
    zstd.new_context = dlsym(library, "ZSTD_createDCtx");
    zstd.free_context = dlsym(library, "ZSTD_freeDCtx");
    if (zstd.new_context && zstd.free_context) zstd.decompress = dlsym(library, "ZSTD_decompressDCtx");
    return zstd.decompress;
}

typedef struct {
    const uint8_t *at, *end;
} Input;

static size_t left_in(const Input *input) { return input->end - input->at; }

static bool read_number(Input *input, uint64_t *number) {
    *number = 0;
    for (unsigned shift = 0; shift < 64 && left_in(input); shift += 7) {
        *number |= (uint64_t)(*input->at & 127) << shift;
        if (*input->at++ < 128) return true;
    }
    return false;
}

/* The numbers and booleans of a page's header, and of the one struct in it, by depth and field number. */
typedef int64_t Fields[MOST_DEPTH][MOST_FIELDS];

static bool read_struct(Input *input, Fields fields, unsigned depth) {
    for (unsigned field = 0; depth < MOST_DEPTH && left_in(input);) {
        unsigned lead = *input->at++, kind = lead & 15;
        uint64_t number;
        if (!lead) return true;
        if (lead < 16 || (field += lead >> 4) >= MOST_FIELDS) return false;
        if (kind == THRIFT_TRUE || kind == THRIFT_FALSE) {
            fields[depth][field] = kind == THRIFT_TRUE;
        } else if (kind == THRIFT_STRUCT) {
            if (!read_struct(input, fields, depth + 1)) return false;
        } else if ((kind == THRIFT_I32 || kind == THRIFT_I64) && read_number(input, &number)) {
            fields[depth][field] = (int64_t)(number >> 1) ^ -(int64_t)(number & 1);
        } else if (kind == THRIFT_BINARY && read_number(input, &number) && number <= left_in(input)) {
            input->at += number;
        } else {
            return false;
        }
    }
    return false;
}

typedef struct {
    int64_t kind, encoding;
    size_t values, size;
    bool compressed;
    Input stored;
} Page;

static bool read_page(Input *input, bool compressed, Page *page) {
    Fields fields;
    memset(fields, ABSENT, sizeof fields);
    if (!read_struct(input, fields, 0)) return false;
    const int64_t *outer = fields[0], *inner = fields[1];
    int64_t kind = outer[1], size = outer[2], stored_size = outer[3], values = inner[1];
    if (size < 0 || size > INT32_MAX || values < 0 || values > INT32_MAX) return false;
    if (stored_size < 0 || (size_t)stored_size > left_in(input)) return false;
    *page = (Page){kind, inner[2], values, size, compressed, {input->at, input->at + stored_size}};
    input->at += stored_size;
    if (kind != DATA_PAGE_V2) return kind == DATA_PAGE || kind == DICTIONARY_PAGE;
    page->encoding = inner[4];
    page->compressed &= inner[7] != false;
    return inner[5] == 0 && inner[6] == 0; /* the sizes of its levels */
}

typedef struct {
    uint8_t *bytes;
    size_t size;
} Scratch;

typedef struct {
    void *context;
    Scratch page, dictionary;
    size_t entries;
} Reader;

static uint8_t *room_for(Scratch *scratch, size_t size) {
    if (size >= scratch->size) {
        free(scratch->bytes);
        scratch->bytes = malloc(size + 1);
        scratch->size = scratch->bytes ? size + 1 : 0;
    }
    return scratch->bytes;
}

static bool unpack(Reader *reader, const Page *page, uint8_t *out) {
    size_t stored_size = left_in(&page->stored);
    if (!out) return false;
    if (!page->compressed) return stored_size == page->size && memcpy(out, page->stored.at, stored_size);
    if (!zstd.decompress || !(reader->context || (reader->context = zstd.new_context()))) return false;
    return zstd.decompress(reader->context, out, page->size, page->stored.at, stored_size) == page->size;
}

static bool read_plain(Reader *reader, const Page *page, const Chunk *chunk, uint8_t *out) {
    size_t cell_size = chunk->prefix_size + chunk->row_size;
    if (page->size % cell_size || page->size / cell_size != page->values) return false;
    if (!chunk->prefix_size) return unpack(reader, page, out);
    if (!unpack(reader, page, room_for(&reader->page, page->size))) return false;
    for (size_t row = 0; row < page->values; row++) {
        const uint8_t *cell = reader->page.bytes + row * cell_size;
        if (memcmp(cell, chunk->prefix, chunk->prefix_size)) return false;
        memcpy(out + row * chunk->row_size, cell + chunk->prefix_size, chunk->row_size);
    }
    return true;
}

static bool locate_cells(const Page *page, const Chunk *chunk, uint8_t *out) {
    Input input = page->stored;
    if (page->compressed || chunk->row_size != sizeof(int64_t[2])) return false;
    for (size_t row = 0; row < page->values; row++) {
        uint32_t size;
        if (left_in(&input) < sizeof size) return false;
        memcpy(&size, input.at, sizeof size);
        input.at += sizeof size;
        if (size > left_in(&input)) return false;
        int64_t bounds[2] = {input.at - chunk->stored, input.at + size - chunk->stored};
        memcpy(out + row * sizeof bounds, bounds, sizeof bounds);
        input.at += size;
    }
    return !left_in(&input);
}

static bool read_dictionary(Reader *reader, const Page *page, const Chunk *chunk) {
    if (!chunk->prefix || chunk->prefix_size || (chunk->row_size != 4 && chunk->row_size != 8)) return false;
    if ((page->encoding != PLAIN && page->encoding != PLAIN_DICTIONARY) || reader->entries) return false;
    reader->entries = page->values;
    return read_plain(reader, page, chunk, room_for(&reader->dictionary, page->size));
}

/* Indices into the dictionary come in runs: of one index repeated, or of groups of 8 packed ones. */
static bool read_indices(Reader *reader, const Page *page, size_t row_size, uint8_t *out) {
    /* An index is loaded with 8 bytes, which may pass the page's end. */
    if (!page->size || !unpack(reader, page, room_for(&reader->page, page->size + 8))) return false;
    memset(reader->page.bytes + page->size, 0, 8);
    Input input = {reader->page.bytes + 1, reader->page.bytes + page->size};
    size_t width = reader->page.bytes[0];
    for (size_t wanted = page->values; wanted;) {
        uint64_t run;
        if (width > 32 || !read_number(&input, &run) || run < 2 || run > UINT32_MAX) return false;
        bool packed = run % 2;
        size_t count = packed ? run / 2 * 8 : run / 2, size = packed ? run / 2 * width : (width + 7) / 8;
        if (size > left_in(&input)) return false;
        for (size_t bit = 0; count && wanted; count--, wanted--, bit += packed * width, out += row_size) {
            uint64_t index;
            memcpy(&index, input.at + bit / 8, 8);
            index = index >> bit % 8 & ((UINT64_C(1) << width) - 1);
            if (index >= reader->entries) return false;
            const uint8_t *entry = reader->dictionary.bytes + index * row_size;
            row_size == 4 ? memcpy(out, entry, 4) : memcpy(out, entry, 8);
        }
        input.at += size;
    }
    return true;
}

static bool read_values(Reader *reader, const Page *page, const Chunk *chunk, uint8_t *out) {
    if (page->encoding == PLAIN_DICTIONARY || page->encoding == RLE_DICTIONARY) {
        return read_indices(reader, page, chunk->row_size, out);
    }
    if (page->encoding != PLAIN) return false;
    return chunk->prefix ? read_plain(reader, page, chunk, out) : locate_cells(page, chunk, out);
}

static bool read_chunk(Reader *reader, const Chunk *chunk) {
    Input input = {chunk->stored, chunk->stored + chunk->stored_size};
    size_t row = 0;
    reader->entries = 0;
    for (Page page; left_in(&input);) {
        if (!read_page(&input, chunk->compressed, &page)) return false;
        if (page.kind == DICTIONARY_PAGE) {
            if (!read_dictionary(reader, &page, chunk)) return false;
            continue;
        }
        if (page.values > chunk->rows - row) return false;
        if (!read_values(reader, &page, chunk, chunk->out + row * chunk->row_size)) return false;
        row += page.values;
    }
    return row == chunk->rows;
}

void parquet_read(const Chunk *chunks, size_t count, char *done) {
    Reader reader = {0};
    for (size_t number = 0; number < count; number++) {
        done[number] = chunks[number].row_size && read_chunk(&reader, &chunks[number]);
    }
    if (reader.context) zstd.free_context(reader.context);
    free(reader.page.bytes);
    free(reader.dictionary.bytes);
}
