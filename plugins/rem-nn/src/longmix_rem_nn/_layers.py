"""A multilayer perceptron and its gradient. With no hidden layer it is linear."""

import itertools
from collections.abc import Sequence

import numpy as np

from longmix.parameters import Floats


class Layers:
    """All weights are one vector. A layer is (outputs, inputs + 1), with its bias last."""

    def __init__(
        self, sizes: Sequence[int], activation: str, weights: Floats | None = None
    ) -> None:
        self.sizes, self.tanh = list(sizes), activation == "tanh"
        self.shapes = [(after, before + 1) for before, after in itertools.pairwise(sizes)]
        self.weights = np.zeros(sum(a * b for a, b in self.shapes)) if weights is None else weights

    def split(self, vector: Floats) -> list[Floats]:
        """Views of a vector like `weights`, by layer."""
        layers, at = [], 0
        for after, before in self.shapes:
            layers.append(vector[at : at + after * before].reshape(after, before))
            at += after * before
        return layers

    def initialize(self, rng: np.random.Generator) -> None:
        """He's. A lone linear layer has a convex loss, and starts at zero."""
        for layer in self.split(self.weights) if len(self.shapes) > 1 else ():
            outputs, inputs = len(layer), layer.shape[1] - 1
            layer[:, :-1] = rng.normal(0, (2 / inputs) ** 0.5, (outputs, inputs))

    def forward(self, layers: list[Floats], x: Floats) -> list[Floats]:
        """Each layer's input, and then the scores. Rows of data are the columns of x."""
        values = [x]
        for layer in layers[:-1]:
            out = np.empty((len(layer) + 1, x.shape[1]), x.dtype)
            np.matmul(layer, values[-1], out=out[:-1])
            out[-1] = 1
            if self.tanh:
                np.tanh(out[:-1], out=out[:-1])
            else:
                np.maximum(out, np.zeros_like(x[0]), out=out)  # a scalar 0 is 4 times slower
            values.append(out)
        return [*values, layers[-1][0] @ values[-1]]

    def backward(
        self, layers: list[Floats], values: list[Floats], slope: Floats, totals: list[Floats]
    ) -> None:
        """Add to `totals` the gradient of a loss whose derivatives in the scores are `slope`."""
        delta = slope[None]
        for at in reversed(range(len(layers))):
            totals[at] += (values[at] @ delta.T).T
            if at:
                back, hidden = layers[at][:, :-1].T, values[at][:-1]
                delta = back * delta if len(delta) == 1 else back @ delta
                delta *= 1 - hidden * hidden if self.tanh else hidden > 0
