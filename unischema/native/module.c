/* The kernels as Python functions: this checks every buffer's size, and lets go of the GIL. See loading.py. */

#include <Python.h>
#include <string.h>

#include "jpeg.h"

/* The buffers that one call holds. */
typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Held;

/* After an error this does nothing, and gives an empty buffer. So callers check once, with `failed`. */
static const Py_buffer *hold(Held *held, PyObject *object, int flags) {
    static const Py_buffer nothing;
    if (PyErr_Occurred() || PyObject_GetBuffer(object, &held->views[held->count], flags) < 0) return &nothing;
    return &held->views[held->count++];
}

static bool failed(bool sound, const char *complaint) {
    if (!PyErr_Occurred() && !sound) PyErr_SetString(PyExc_ValueError, complaint);
    return PyErr_Occurred();
}

static PyObject *released(Held *held, PyObject *result) {
    while (held->count) PyBuffer_Release(&held->views[--held->count]);
    PyMem_Free(held->views);
    return result;
}

static void *zeroed(Py_ssize_t count, size_t size) {
    void *memory = PyMem_Calloc(count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

static Held room_for(Py_ssize_t count) { return (Held){zeroed(count, sizeof(Py_buffer)), 0}; }

/* The last three axes of a C-ordered array of bytes. */
static Pixels hold_array(Held *held, PyObject *array, int axes, int flags) {
    const Py_buffer *view = hold(held, array, flags);
    if (failed(view->ndim == axes && view->itemsize == 1, "an array has the wrong dtype or rank")) return (Pixels){0};
    return (Pixels){view->buf, view->shape[axes - 3], view->shape[axes - 2], view->shape[axes - 1]};
}

static Pixels hold_pixels(Held *held, PyObject *array, int axes) { return hold_array(held, array, axes, PyBUF_CONTIG); }

static size_t rows_of(const Py_buffer *view) { return view->ndim ? view->shape[0] : 0; }

static size_t row_size_of(const Py_buffer *view) { return rows_of(view) ? view->len / rows_of(view) : 0; }

static Bytes bytes_of(const Py_buffer *view) { return (Bytes){view->buf, view->len}; }

static PyObject *new_bytes(Bytes bytes) { return PyBytes_FromStringAndSize((const char *)bytes.start, bytes.size); }

/* Each of a list's items. They follow each other in the result. */
static const Py_buffer *hold_each(Held *held, PyObject *list, Py_ssize_t count) {
    const Py_buffer *first = held->views + held->count;
    for (Py_ssize_t at = 0; at < count && !PyErr_Occurred(); at++) hold(held, PyList_GetItem(list, at), PyBUF_SIMPLE);
    return first;
}

static Placement *hold_placements(Held *held, PyObject *array, size_t count, int flags) {
    const Py_buffer *view = hold(held, array, flags | PyBUF_FORMAT);
    failed(view->format && !strcmp(view->format, "d") && (size_t)view->len == count * sizeof(Placement),
           "placements must be 11 float64 for each image");
    return view->buf;
}

static PyObject *jpeg_header(PyObject *Py_UNUSED(module), PyObject *data) {
    Held held = room_for(1);
    const Py_buffer *file = hold(&held, data, PyBUF_SIMPLE);
    Frame frame;
    if (PyErr_Occurred()) return released(&held, NULL);
    if (!read_frame(bytes_of(file), &frame)) return released(&held, Py_NewRef(Py_None));
    return released(&held, Py_BuildValue("IIINN", (unsigned)frame.height, (unsigned)frame.width, frame.channels,
                                         new_bytes(frame.exif), new_bytes(frame.xmp)));
}

static PyObject *jpeg_sizes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *cells;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &cells)) return NULL;
    Py_ssize_t count = PyList_Size(cells);
    Held held = room_for(count);
    const Py_buffer *files = PyErr_Occurred() ? NULL : hold_each(&held, cells, count);
    PyObject *sizes = PyErr_Occurred() ? NULL : PyList_New(count);
    for (Py_ssize_t row = 0; sizes && row < count; row++) {
        Frame frame;
        PyObject *size = read_frame(bytes_of(&files[row]), &frame)
                             ? Py_BuildValue("II", (unsigned)frame.height, (unsigned)frame.width)
                             : Py_NewRef(Py_None);
        if (!size || PyList_SetItem(sizes, row, size) < 0) Py_CLEAR(sizes);
    }
    return released(&held, sizes);
}

static PyObject *check_jpegs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *cells;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &cells)) return NULL;
    Py_ssize_t count = PyList_Size(cells);
    Held held = room_for(count);
    const Py_buffer *files = PyErr_Occurred() ? NULL : hold_each(&held, cells, count);
    size_t room = 0;
    for (Py_ssize_t at = 0; at < held.count; at++) room += files[at].len / BYTES_PER_SEEK_BYTE;
    Check *checks = PyErr_Occurred() ? NULL : zeroed(count * sizeof(Check) + room, 1);
    if (!checks) return released(&held, NULL);
    uint8_t *points = (uint8_t *)(checks + count);
    for (Py_ssize_t at = 0; at < count; points += files[at++].len / BYTES_PER_SEEK_BYTE) {
        checks[at] = (Check){.file = bytes_of(&files[at]), .points = points};
    }
    PyThreadState *thread = PyEval_SaveThread();
    jpegs_check(checks, count);
    PyEval_RestoreThread(thread);
    PyObject *results = PyList_New(count);
    for (Py_ssize_t at = 0; results && at < count; at++) {
        Bytes found = {checks[at].points, checks[at].points_size};
        PyObject *result = checks[at].flawless ? new_bytes(found) : Py_NewRef(Py_None);
        if (!result || PyList_SetItem(results, at, result) < 0) Py_CLEAR(results);
    }
    PyMem_Free(checks);
    return released(&held, results);
}

/* Without placements and seek points, each file must have the size of a row. */
static PyObject *decode_jpegs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *cells, *array, *table = NULL, *seek_points = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O|OO!", &PyList_Type, &cells, &array, &table, &PyList_Type, &seek_points)) {
        return NULL;
    }
    Py_ssize_t count = PyList_Size(cells);
    Held held = room_for(2 + 2 * count);
    Pixels out = hold_pixels(&held, array, 4);
    if (PyErr_Occurred() || failed(rows_of(held.views) == (size_t)count, "out must have a row for each file")) {
        return released(&held, NULL);
    }
    const Py_buffer *files = hold_each(&held, cells, count);
    const Py_buffer *points = seek_points ? hold_each(&held, seek_points, count) : NULL;
    const Placement *placements = table ? hold_placements(&held, table, count, PyBUF_CONTIG_RO) : NULL;
    PyObject *result = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, count);
    if (!result) return released(&held, NULL);
    char *decoded = PyBytes_AsString(result);
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t row = 0; row < count; row++, out.samples += row_size_of(held.views)) {
        Bytes file = bytes_of(&files[row]), its_points = points ? bytes_of(&points[row]) : (Bytes){0};
        decoded[row] = placements ? jpeg_place(file, its_points, &placements[row], out)
                                  : jpeg_decode(file, its_points, (Region){out.height, out.width, 0, 0, 1}, out);
    }
    PyEval_RestoreThread(thread);
    return released(&held, result);
}

static PyObject *place_pixels(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pixels, *table, *array;
    if (!PyArg_ParseTuple(arguments, "OOO", &pixels, &table, &array)) return NULL;
    Held held = room_for(3);
    Pixels image = hold_array(&held, pixels, 3, PyBUF_CONTIG_RO), canvas = hold_pixels(&held, array, 3);
    const Placement *placement = hold_placements(&held, table, 1, PyBUF_CONTIG_RO);
    if (PyErr_Occurred()) return released(&held, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    bool placed = pixels_place(image, placement, canvas);
    PyEval_RestoreThread(thread);
    return released(&held, PyBool_FromLong(placed));
}

static PyObject *draw_crops(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *numbers, *table;
    CropRanges ranges;
    if (!PyArg_ParseTuple(arguments, "O(dd)(dd)pO", &numbers, &ranges.least, &ranges.most, &ranges.narrowest,
                          &ranges.widest, &ranges.flip, &table)) {
        return NULL;
    }
    Held held = room_for(2);
    const Py_buffer *seeds = hold(&held, numbers, PyBUF_CONTIG_RO);
    failed(seeds->ndim == 1 && seeds->itemsize == 8, "seeds must be a flat array of uint64");
    Placement *placements = hold_placements(&held, table, rows_of(seeds), PyBUF_CONTIG);
    if (PyErr_Occurred()) return released(&held, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    draw_windows(seeds->buf, ranges, placements, rows_of(seeds));
    PyEval_RestoreThread(thread);
    return released(&held, Py_NewRef(Py_None));
}

static PyObject *unfilter_png(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *data, *array;
    if (!PyArg_ParseTuple(arguments, "OO", &data, &array)) return NULL;
    Held held = room_for(2);
    const Py_buffer *filtered = hold(&held, data, PyBUF_SIMPLE);
    Pixels out = hold_pixels(&held, array, 3);
    size_t size = out.height * out.width * out.channels;
    if (failed(size && out.channels <= 8 && (size_t)filtered->len == size + out.height,
               "out must have the size of the rows, and at most 8 bytes a pixel")) {
        return released(&held, NULL);
    }
    PyThreadState *thread = PyEval_SaveThread();
    bool undone = png_unfilter(filtered->buf, out);
    PyEval_RestoreThread(thread);
    return released(&held, PyBool_FromLong(undone));
}

static Chunk hold_chunk(Held *held, PyObject *request) {
    PyObject *data, *prefix, *array;
    int compressed;
    if (failed(request && PyTuple_Check(request), "each chunk must be a tuple") ||
        !PyArg_ParseTuple(request, "OpOO", &data, &compressed, &prefix, &array)) {
        return (Chunk){0};
    }
    const Py_buffer *stored = hold(held, data, PyBUF_SIMPLE), *out = hold(held, array, PyBUF_CONTIG);
    Chunk chunk = {stored->buf, stored->len, compressed, NULL, 0, out->buf, rows_of(out), row_size_of(out)};
    if (prefix != Py_None) {
        const Py_buffer *view = hold(held, prefix, PyBUF_SIMPLE);
        chunk.prefix = view->buf;
        chunk.prefix_size = view->len;
    }
    return chunk;
}

static PyObject *read_chunks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *requests;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &requests)) return NULL;
    Py_ssize_t count = PyList_Size(requests);
    Held held = room_for(3 * count);
    Chunk *chunks = zeroed(count, sizeof(Chunk));
    for (Py_ssize_t at = 0; chunks && at < count; at++) chunks[at] = hold_chunk(&held, PyList_GetItem(requests, at));
    PyObject *result = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, count);
    if (result) {
        char *done = PyBytes_AsString(result);
        PyThreadState *thread = PyEval_SaveThread();
        parquet_read(chunks, count, done);
        PyEval_RestoreThread(thread);
    }
    PyMem_Free(chunks);
    return released(&held, result);
}

static PyObject *take_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources, *numbers, *targets;
    if (!PyArg_ParseTuple(arguments, "O!OO!", &PyList_Type, &sources, &numbers, &PyList_Type, &targets)) return NULL;
    Py_ssize_t columns = PyList_Size(sources);
    Held held = room_for(1 + 2 * columns);
    const Py_buffer *view = hold(&held, numbers, PyBUF_CONTIG_RO);
    if (failed(view->ndim == 1 && view->itemsize == 8, "rows must be a flat array of int64"))
        return released(&held, NULL);
    const int64_t *rows = view->buf;
    size_t count = rows_of(view), last = 0;
    for (size_t at = 0; at < count; at++) last = (size_t)rows[at] > last ? (size_t)rows[at] : last;
    for (Py_ssize_t column = 0; column < columns; column++) {
        const Py_buffer *from = hold(&held, PyList_GetItem(sources, column), PyBUF_CONTIG_RO);
        const Py_buffer *out = hold(&held, PyList_GetItem(targets, column), PyBUF_CONTIG);
        if (failed(rows_of(out) == count && (!count || (last < rows_of(from) && row_size_of(from) == row_size_of(out))),
                   "a row is out of range, or a target has another shape")) {
            return released(&held, NULL);
        }
    }
    PyThreadState *thread = PyEval_SaveThread();
    for (const Py_buffer *from = view + 1; from < view + held.count; from += 2) {
        pick_rows(from->buf, from->len, rows, count, from[1].buf, row_size_of(from));
    }
    PyEval_RestoreThread(thread);
    return released(&held, Py_NewRef(Py_None));
}

static PyMethodDef functions[] = {
    {"check_jpegs", check_jpegs, METH_VARARGS, NULL},   {"decode_jpegs", decode_jpegs, METH_VARARGS, NULL},
    {"draw_crops", draw_crops, METH_VARARGS, NULL},     {"jpeg_header", jpeg_header, METH_O, NULL},
    {"jpeg_sizes", jpeg_sizes, METH_VARARGS, NULL},     {"place_pixels", place_pixels, METH_VARARGS, NULL},
    {"read_chunks", read_chunks, METH_VARARGS, NULL},   {"take_rows", take_rows, METH_VARARGS, NULL},
    {"unfilter_png", unfilter_png, METH_VARARGS, NULL}, {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "unischema.native.kernels", .m_methods = functions};

PyMODINIT_FUNC PyInit_kernels(void) {
    /* Every processor that has these two has MOVBE as well. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) {
        PyErr_SetString(PyExc_ImportError, "this processor lacks AVX2");
        return NULL;
    }
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddObjectRef(module, "has_zstd", find_zstd() ? Py_True : Py_False) < 0) Py_CLEAR(module);
    return module;
}
