"""Class folders to Parquet with Daft, which decodes each image as a check. Prints the seconds that it took."""

import sys
import time

import daft
from daft import col

folder, output = sys.argv[1:]
start = time.perf_counter()
files = daft.from_glob_path(f"{folder}/*/*.jpg")
files = files.with_columns({"image": col("path").download(), "label": col("path").split("/").get(-2)})
files.where(col("image").decode_image().not_null()).select("image", "label").write_parquet(output)
print(time.perf_counter() - start)
