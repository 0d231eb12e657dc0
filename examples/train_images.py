"""Train a small Keras classifier on the photos that `./spark-submit.sh conf/images.yaml` wrote.

The reader crops each photo at random while it decodes it, so photos of any size come as batches of one shape.
"""

import argparse
import sys
from pathlib import Path

import tensorflow as tf

from unischema import RandomResizedCrop, make_dataset, make_reader
from unischema.errors import UnischemaError

keras = tf.keras
DEFAULT_URL = Path(__file__).resolve().parent.parent / "output" / "images"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset-url", default=str(DEFAULT_URL), help="the folder that holds train and val")
    parser.add_argument("--epochs", type=int, default=20, help="passes over the training photos")
    parser.add_argument("--batch-size", type=int, default=16, help="photos a step")
    parser.add_argument("--image-size", type=int, default=64, help="the side of the crops, in pixels")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the order and the crops")
    return parser.parse_args()


def build_model(size: int, classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((size, size, 3)),
            keras.layers.Rescaling(1 / 127.5, offset=-1),
            *(keras.layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (16, 32, 64)),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def images_and_labels(reader) -> tf.data.Dataset:
    return make_dataset(reader).map(lambda batch: (batch.image, batch.label))


def main() -> None:
    arguments = parse_arguments()
    keras.utils.set_random_seed(arguments.seed)
    url, size = arguments.dataset_url.rstrip("/"), arguments.image_size
    options = {"schema_fields": ["image", "label"], "batch_size": arguments.batch_size}
    crop = RandomResizedCrop(size, scale=(0.35, 1.0), flip=True)
    with (
        make_reader(f"{url}/train", image_size=crop, seed=arguments.seed, **options) as train,
        make_reader(f"{url}/val", image_size=(size, size), shuffle=False, **options) as validation,
    ):
        classes = train.classes["label"]
        print(f"Training on {train.num_rows:,} photos of {len(classes)} classes from {url}")
        model = build_model(size, max(classes) + 1)
        model.fit(images_and_labels(train), epochs=arguments.epochs, shuffle=False, verbose=2)
        _, accuracy = model.evaluate(images_and_labels(validation), verbose=0)
        print(f"Validation accuracy: {accuracy:.4f} on {validation.num_rows:,} photos")


if __name__ == "__main__":
    try:
        main()
    except UnischemaError as error:
        hint = "`./spark-submit.sh conf/images.yaml` writes the dataset that this example reads."
        print(f"error: {error}\n{hint}", file=sys.stderr)
        sys.exit(error.exit_code)
