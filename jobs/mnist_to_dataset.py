"""MNIST's IDX files to the datasets OUTPUT/train and OUTPUT/test.

./spark-submit.sh jobs/mnist_to_dataset.py [--source URL] [--output URL]
"""

from pathlib import Path

import numpy as np

from unischema import Unischema, UnischemaField, run_job
from unischema.codecs import NdarrayCodec
from unischema.sources import MnistSource

CHECKOUT = Path(__file__).resolve().parent.parent

MnistSchema = Unischema(
    "Mnist",
    [
        UnischemaField("idx", np.int64),
        UnischemaField("digit", np.int64),
        UnischemaField("image", np.uint8, (28, 28), NdarrayCodec()),
    ],
)

if __name__ == "__main__":
    run_job(MnistSource(CHECKOUT / "data" / "mnist"), MnistSchema, CHECKOUT / "output" / "mnist")
