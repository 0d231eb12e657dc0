/* The kernels as Python functions: this checks every buffer's size, and lets go of the GIL. See loading.py. */

#include <Python.h>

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

/* The last three axes of a writable, C-ordered array of bytes. */
static Pixels hold_pixels(Held *held, PyObject *array, int axes) {
    const Py_buffer *view = hold(held, array, PyBUF_CONTIG);
    if (failed(view->ndim == axes && view->itemsize == 1, "out has the wrong dtype or rank")) return (Pixels){0};
    return (Pixels){view->buf, view->shape[axes - 3], view->shape[axes - 2], view->shape[axes - 1]};
}

static size_t rows_of(const Py_buffer *view) { return view->ndim ? view->shape[0] : 0; }

static size_t row_size_of(const Py_buffer *view) { return rows_of(view) ? view->len / rows_of(view) : 0; }

static PyObject *jpeg_header(PyObject *Py_UNUSED(module), PyObject *data) {
    Held held = room_for(1);
    const Py_buffer *file = hold(&held, data, PyBUF_SIMPLE);
    Frame frame;
    if (PyErr_Occurred()) return released(&held, NULL);
    if (!read_frame(file->buf, file->len, &frame)) return released(&held, Py_NewRef(Py_None));
    PyObject *exif = PyBytes_FromStringAndSize((const char *)frame.exif, frame.exif_size);
    return released(&held, Py_BuildValue("IIIN", (unsigned)frame.height, (unsigned)frame.width, frame.channels, exif));
}

static PyObject *check_jpeg(PyObject *Py_UNUSED(module), PyObject *data) {
    Held held = room_for(1);
    const Py_buffer *file = hold(&held, data, PyBUF_SIMPLE);
    if (PyErr_Occurred()) return released(&held, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    bool flawless = jpeg_check(file->buf, file->len);
    PyEval_RestoreThread(thread);
    return released(&held, PyBool_FromLong(flawless));
}

static PyObject *decode_jpeg_region(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t height, width, top, left;
    PyObject *data, *array;
    if (!PyArg_ParseTuple(arguments, "O(nn)(nn)O", &data, &height, &width, &top, &left, &array)) return NULL;
    Held held = room_for(2);
    const Py_buffer *file = hold(&held, data, PyBUF_SIMPLE);
    Pixels out = hold_pixels(&held, array, 3);
    if (PyErr_Occurred()) return released(&held, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    bool decoded = jpeg_decode(file->buf, file->len, (Region){height, width, top, left}, out);
    PyEval_RestoreThread(thread);
    return released(&held, PyBool_FromLong(decoded));
}

static PyObject *decode_jpegs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *cells, *array;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &cells, &array)) return NULL;
    Py_ssize_t count = PyList_Size(cells);
    Held held = room_for(1 + count);
    Pixels out = hold_pixels(&held, array, 4);
    for (Py_ssize_t row = 0; row < count; row++) hold(&held, PyList_GetItem(cells, row), PyBUF_SIMPLE);
    if (PyErr_Occurred() || failed(rows_of(held.views) == (size_t)count, "out must have a row for each file")) {
        return released(&held, NULL);
    }
    PyObject *result = PyBytes_FromStringAndSize(NULL, count);
    if (!result) return released(&held, NULL);
    char *decoded = PyBytes_AsString(result);
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t row = 0; row < count; row++, out.samples += row_size_of(held.views)) {
        const Py_buffer *file = &held.views[1 + row];
        decoded[row] = jpeg_decode(file->buf, file->len, (Region){out.height, out.width, 0, 0}, out);
    }
    PyEval_RestoreThread(thread);
    return released(&held, result);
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
    {"check_jpeg", check_jpeg, METH_O, NULL},           {"decode_jpeg_region", decode_jpeg_region, METH_VARARGS, NULL},
    {"decode_jpegs", decode_jpegs, METH_VARARGS, NULL}, {"jpeg_header", jpeg_header, METH_O, NULL},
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
