"""Class folders of photos, below train/ and val/, to the datasets OUTPUT/train and OUTPUT/val.

./spark-submit.sh jobs/images_to_dataset.py [--source URL] [--output URL] [--set source.splits=null]
"""

from pathlib import Path

import numpy as np

from unischema import Unischema, UnischemaField, run_job
from unischema.codecs import CompressedImageCodec
from unischema.sources import ImagesSource

CHECKOUT = Path(__file__).resolve().parent.parent

PhotoSchema = Unischema(
    "Photos",
    [
        UnischemaField("path", str),
        UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("jpeg", 90)),
        UnischemaField("label", np.int64),
    ],
)

if __name__ == "__main__":
    source = ImagesSource(CHECKOUT / "data" / "images", splits=["train", "val"])
    run_job(source, PhotoSchema, CHECKOUT / "output" / "images", shuffle_seed=0)
