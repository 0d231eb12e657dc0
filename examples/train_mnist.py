"""Train a Keras classifier on the MNIST dataset that ./spark-submit.sh wrote, and print its test accuracy."""

import argparse
import sys
from pathlib import Path

import tensorflow as tf

from unischema import make_dataset, make_reader
from unischema.errors import UnischemaError

keras = tf.keras
DEFAULT_URL = Path(__file__).resolve().parent.parent / "output" / "mnist"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset-url", default=str(DEFAULT_URL), help="the folder that holds train and test")
    parser.add_argument("--epochs", type=positive, default=3, help="passes over the training rows")
    parser.add_argument("--batch-size", type=positive, default=128, help="rows a step")
    parser.add_argument("--log-interval", type=positive, default=100, help="steps between progress lines")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the order of rows")
    return parser.parse_args()


def build_model() -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((28, 28)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Reshape((28, 28, 1)),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


class ProgressLines(keras.callbacks.Callback):
    def __init__(self, interval: int) -> None:
        super().__init__()
        self.interval = interval

    def on_epoch_begin(self, epoch: int, logs: dict[str, float]) -> None:
        self.epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        step, steps = batch + 1, self.params["steps"]
        if step % self.interval == 0 or step == steps:
            scores = f"loss {logs['loss']:.4f}  accuracy {logs['accuracy']:.4f}"
            print(f"epoch {self.epoch}  step {step}/{steps}  {scores}", flush=True)


def images_and_digits(reader) -> tf.data.Dataset:
    return make_dataset(reader).map(lambda batch: (batch.image, batch.digit))


def main() -> None:
    arguments = parse_arguments()
    keras.utils.set_random_seed(arguments.seed)
    url = arguments.dataset_url.rstrip("/")
    options = {"schema_fields": ["image", "digit"], "batch_size": arguments.batch_size}
    with (
        make_reader(f"{url}/train", seed=arguments.seed, **options) as train,
        make_reader(f"{url}/test", shuffle=False, **options) as test,
    ):
        print(f"Training on {train.num_rows:,} digits from {url}")
        model = build_model()
        progress = ProgressLines(arguments.log_interval)
        model.fit(images_and_digits(train), epochs=arguments.epochs, shuffle=False, callbacks=[progress], verbose=0)
        _, accuracy = model.evaluate(images_and_digits(test), verbose=0)
        print(f"Test accuracy: {accuracy:.4f} on {test.num_rows:,} digits")


if __name__ == "__main__":
    try:
        main()
    except UnischemaError as error:
        print(f"error: {error}\n./spark-submit.sh writes the dataset that this example reads.", file=sys.stderr)
        sys.exit(error.exit_code)
