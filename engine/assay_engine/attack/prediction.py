"""The uploaded file's predictions, on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import torch
from torch import Tensor

Predict = Callable[[Tensor], Tensor]
"""The class that the uploaded file gives each flat input on the CPU, or -1 for none. It is thread-safe.

Where the answer depends on the example's label, it is (inputs, classes), with a column for each label.
"""

# onnxruntime releases the interpreter lock, but more threads than this mostly wait for it.
MOST_THREADS = 4
# Fewer rows do not repay starting a thread.
ROWS_PER_THREAD = 48


def for_labels(predicted: Tensor, y: Tensor) -> Tensor:
    """Of what a `Predict` gave, each input's class given its label."""
    return predicted if predicted.dim() == 1 else predicted.gather(1, y[:, None])[:, 0]


def in_threads(predict: Predict) -> Predict:
    """The same classes. A file with a fixed batch of 1 runs row by row, and would leave most cores idle."""

    def shared_out(points: Tensor) -> Tensor:
        threads = min(torch.get_num_threads(), MOST_THREADS, len(points) // ROWS_PER_THREAD)
        if threads < 2:
            return predict(points)
        with ThreadPoolExecutor(threads) as pool:
            # The context holds NumPy's error settings.
            parts = [pool.submit(copy_context().run, predict, part) for part in points.tensor_split(threads)]
        return torch.cat([part.result() for part in parts])

    return shared_out
