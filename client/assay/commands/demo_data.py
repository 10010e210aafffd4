"""The demo's inputs, from the UCI handwritten digits (Alpaydin and Kaynak) that scikit-learn ships."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.neighbors import KNeighborsClassifier

Examples = tuple[NDArray[np.uint8], NDArray[np.int64]]
TRAINING_ROWS = 1297
BRIGHTEST = 16


@dataclass(frozen=True)
class Digits:
    images: NDArray[np.uint8]
    """(examples, 1, 8, 8), shuffled."""
    labels: NDArray[np.int64]

    @property
    def train(self) -> Examples:
        return self.images[:TRAINING_ROWS], self.labels[:TRAINING_ROWS]

    @property
    def test(self) -> Examples:
        return self.images[TRAINING_ROWS:], self.labels[TRAINING_ROWS:]

    def vendors(self, names: str, *, flipped: str) -> dict[str, pd.DataFrame]:
        """One table of pixels for each letter in `names`."""
        table = pd.DataFrame(_flat(self.images)).add_prefix("pixel_").assign(large=self.labels >= 5)
        shares = {name: table[index :: len(names)] for index, name in enumerate(names)}
        return {
            f"vendor_{name}": rows.assign(large=rows["large"] ^ (name in flipped))
            for name, rows in shares.items()
        }

    def decisions(self) -> pd.DataFrame:
        """What a classifier of well-scanned digits says of the test set, when every other one is shifted."""
        (seen, seen_labels), (images, labels) = self.train, self.test
        worn = np.arange(len(images)) % 2 == 1
        scanned = np.where(worn[:, None, None, None], np.roll(images, 1, axis=-1), images)
        classifier = KNeighborsClassifier().fit(_flat(seen), seen_labels >= 5)
        return pd.DataFrame(
            {
                "scanner": np.where(worn, "worn", "new"),
                "large": labels >= 5,
                "prediction": classifier.predict(_flat(scanned)),
            }
        )


def load_digits(seed: int) -> Digits:
    pixels, labels = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(labels))
    images = np.round(pixels * 255 / BRIGHTEST).astype(np.uint8).reshape(-1, 1, 8, 8)
    return Digits(images[order], labels[order])


def _flat(images: NDArray[np.uint8]) -> NDArray[np.float64]:
    return images.reshape(len(images), -1) / 255
