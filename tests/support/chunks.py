"""Parquet column chunks as pyarrow writes them."""

import io
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def chunk_of(values, nullable=False, **options):
    column, file = pa.array(values), io.BytesIO()
    pq.write_table(pa.table([column], pa.schema([pa.field("x", column.type, nullable)])), file, **options)
    stored = pq.read_metadata(file).row_group(0).column(0)
    start = stored.dictionary_page_offset or stored.data_page_offset
    return file.getvalue()[start : start + stored.total_compressed_size]


def numbers(dtype, count, distinct, run, seed=0):
    """Any bit patterns, in runs of about that length."""
    random = np.random.default_rng(seed)
    pool = np.frombuffer(random.bytes(distinct * np.dtype(dtype).itemsize), dtype)
    return random.choice(pool, count).repeat(random.integers(1, 2 * run, count))[:count]


def small_chunks():
    """Of 100 rows each, as tests/native/fuzz.c expects."""
    columns = [numbers("int32", 100, 3, 9), numbers("int64", 100, 20, 1), [b"%6d" % row for row in range(100)]]
    return [
        chunk_of(
            values,
            compression=codec,
            data_page_version=pages,
            use_dictionary=indexed,
            write_batch_size=60,
            data_page_size=1,
        )
        for values, codec, pages, indexed in itertools.product(columns, ("zstd", "none"), ("1.0", "2.0"), (True, False))
    ]
