/* The kernels as Python functions: this checks every buffer's size, and lets go of the GIL. See loading.py. */

#include <Python.h>

#include "kernels.h"

/* A writable, C-ordered array of bytes with that many axes, of which the last three are an image's. */
static bool get_pixels(PyObject *array, int axes, Py_buffer *view, Pixels *pixels) {
    if (PyObject_GetBuffer(array, view, PyBUF_CONTIG) < 0) return false;
    if (view->ndim != axes || view->itemsize != 1) {
        PyBuffer_Release(view);
        PyErr_Format(PyExc_ValueError, "out must be an array of bytes with %d axes", axes);
        return false;
    }
    *pixels = (Pixels){view->buf, view->shape[axes - 3], view->shape[axes - 2], view->shape[axes - 1]};
    return true;
}

static PyObject *check_jpeg(PyObject *Py_UNUSED(module), PyObject *data) {
    Py_buffer file;
    if (PyObject_GetBuffer(data, &file, PyBUF_SIMPLE) < 0) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool flawless = jpeg_check(file.buf, file.len);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&file);
    return PyBool_FromLong(flawless);
}

static PyObject *decode_jpeg_region(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer file, view;
    Py_ssize_t height, width, top, left;
    PyObject *array, *result = NULL;
    Pixels out;
    if (!PyArg_ParseTuple(arguments, "y*(nn)(nn)O", &file, &height, &width, &top, &left, &array)) return NULL;
    if (get_pixels(array, 3, &view, &out)) {
        PyThreadState *thread = PyEval_SaveThread();
        bool decoded = jpeg_decode(file.buf, file.len, (Region){height, width, top, left}, out);
        PyEval_RestoreThread(thread);
        PyBuffer_Release(&view);
        result = PyBool_FromLong(decoded);
    }
    PyBuffer_Release(&file);
    return result;
}

/* A byte for each file, which is 1 if it was decoded. A file that is None has an empty buffer. */
static PyObject *decode_each(const Py_buffer *files, Py_ssize_t count, Pixels out) {
    PyObject *result = PyBytes_FromStringAndSize(NULL, count);
    if (!result) return NULL;
    char *decoded = PyBytes_AsString(result);
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t row = 0; row < count; row++, out.samples += out.height * out.width * out.channels) {
        decoded[row] = jpeg_decode(files[row].buf, files[row].len, (Region){out.height, out.width, 0, 0}, out);
    }
    PyEval_RestoreThread(thread);
    return result;
}

static PyObject *decode_jpegs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer view;
    PyObject *cells, *array, *result = NULL;
    Pixels out;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &cells, &array)) return NULL;
    if (!get_pixels(array, 4, &view, &out)) return NULL;
    Py_ssize_t count = view.shape[0], held = 0;
    Py_buffer *files = PyMem_Calloc(count + 1, sizeof(Py_buffer));
    if (!files) {
        PyErr_NoMemory();
    } else if (PyList_Size(cells) != count) {
        PyErr_SetString(PyExc_ValueError, "out must have a row for each file");
    } else {
        for (; held < count; held++) {
            PyObject *cell = PyList_GetItem(cells, held);
            if (!cell || (cell != Py_None && PyObject_GetBuffer(cell, &files[held], PyBUF_SIMPLE) < 0)) break;
        }
        if (held == count) result = decode_each(files, count, out);
    }
    while (held) PyBuffer_Release(&files[--held]);
    PyMem_Free(files);
    PyBuffer_Release(&view);
    return result;
}

static PyObject *unfilter_png(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer filtered, view;
    PyObject *array, *result = NULL;
    Pixels out;
    if (!PyArg_ParseTuple(arguments, "y*O", &filtered, &array)) return NULL;
    if (get_pixels(array, 3, &view, &out)) {
        if (!view.len || out.channels > 8 || filtered.len != view.len + view.shape[0]) {
            PyErr_SetString(PyExc_ValueError, "out must have the size of the rows, and at most 8 bytes a pixel");
        } else {
            PyThreadState *thread = PyEval_SaveThread();
            bool undone = png_unfilter(filtered.buf, out);
            PyEval_RestoreThread(thread);
            result = PyBool_FromLong(undone);
        }
        PyBuffer_Release(&view);
    }
    PyBuffer_Release(&filtered);
    return result;
}

static PyMethodDef functions[] = {
    {"check_jpeg", check_jpeg, METH_O, NULL},
    {"decode_jpeg_region", decode_jpeg_region, METH_VARARGS, NULL},
    {"decode_jpegs", decode_jpegs, METH_VARARGS, NULL},
    {"unfilter_png", unfilter_png, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "unischema.native.kernels", .m_methods = functions};

PyMODINIT_FUNC PyInit_kernels(void) {
    /* Every processor that has these two has MOVBE as well. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) {
        PyErr_SetString(PyExc_ImportError, "this processor lacks AVX2");
        return NULL;
    }
    return PyModule_Create(&definition);
}
