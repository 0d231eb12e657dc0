"""WebDataset shards of labelled photos to a dataset.

./spark-submit.sh jobs/tar_to_dataset.py [--source URL] [--output URL]
"""

from pathlib import Path

import numpy as np

from unischema import Unischema, UnischemaField, run_job
from unischema.codecs import CompressedImageCodec
from unischema.sources import TarSource

CHECKOUT = Path(__file__).resolve().parent.parent

PhotoSchema = Unischema(
    "Photos",
    [
        UnischemaField("key", str),
        UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("jpeg", 90)),
        UnischemaField("label", np.int64),
    ],
)

if __name__ == "__main__":
    source = TarSource(
        CHECKOUT / "data" / "tar" / "digits-{00..02}.tar.gz",
        fields={"key": "__key__", "image": {"from": ["jpg", "jpeg", "png", "webp"]}, "label": "cls"},
    )
    run_job(source, PhotoSchema, CHECKOUT / "output" / "tar")
