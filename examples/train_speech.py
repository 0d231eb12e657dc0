"""Train a small Keras classifier of spoken words on a dataset with the fields audio and label.

The reader decodes a random clip of each recording and pads a short one, so that all batches have one shape.
docs/guides/audio-video-and-text.md shows how to make the dataset from class folders of sound files.
"""

import argparse
import sys

import tensorflow as tf

from unischema import Clip, make_dataset, make_reader
from unischema.errors import UnischemaError

keras = tf.keras
WINDOW, HOP = 256, 128  # of the spectrogram, in samples


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset-url", required=True, help="the folder that holds train and test")
    parser.add_argument("--epochs", type=int, default=5, help="passes over the training recordings")
    parser.add_argument("--batch-size", type=int, default=16, help="recordings a step")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of the clips")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the order and the clips")
    return parser.parse_args()


def build_model(classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((None, WINDOW // 2 + 1)),
            *(keras.layers.Conv1D(width, 5, 2, "same", activation="relu") for width in (32, 64)),
            keras.layers.GlobalMaxPooling1D(),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def spectrograms_and_labels(reader) -> tf.data.Dataset:
    def prepare(batch) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.math.log1p(tf.abs(tf.signal.stft(batch.audio, WINDOW, HOP))), batch.label

    return make_dataset(reader).map(prepare)


def main() -> None:
    arguments = parse_arguments()
    keras.utils.set_random_seed(arguments.seed)
    url, seconds = arguments.dataset_url.rstrip("/"), arguments.seconds
    options = {"schema_fields": ["audio", "label"], "batch_size": arguments.batch_size}
    with (
        make_reader(f"{url}/train", clip=Clip(seconds), seed=arguments.seed, **options) as train,
        make_reader(f"{url}/test", clip=Clip(seconds, start="middle"), shuffle=False, **options) as test,
    ):
        classes = train.classes["label"]
        print(f"Training on {train.num_rows:,} recordings of {len(classes)} classes")
        model = build_model(max(classes) + 1)
        model.fit(spectrograms_and_labels(train), epochs=arguments.epochs, shuffle=False, verbose=2)
        _, accuracy = model.evaluate(spectrograms_and_labels(test), verbose=0)
        print(f"Test accuracy: {accuracy:.4f} on {test.num_rows:,} recordings")


if __name__ == "__main__":
    try:
        main()
    except UnischemaError as error:
        hint = "docs/guides/audio-video-and-text.md shows how to write a dataset for this example."
        print(f"error: {error}\n{hint}", file=sys.stderr)
        sys.exit(error.exit_code)
