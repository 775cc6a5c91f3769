"""The nn backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import quoted
from longmix.parameters import Floats
from longmix_rem import Backend, Estimate, EventDesign, Strata
from longmix_rem_nn._inputs import Inputs
from longmix_rem_nn._layers import Layers
from longmix_rem_nn._training import CHUNK, Sample, train
from longmix_resampling import generator, is_count, is_number

LEAST_TO_SPLIT = 10  # strata
BACKGROUND = 400  # rows over which partial dependence averages
GRID = 40


def _requires(requirement: str, holds: Callable[[Any], bool]) -> Callable[[Any, Any, Any], None]:
    def validate(_: Any, field: Any, value: Any) -> None:
        if not holds(value):
            raise LongmixError(f"{field.name}={value!r} must be {requirement}")

    return validate


def _count(default: int | None, least: int, most: int = 10**9, optional: bool = False) -> Any:
    def holds(value: Any) -> bool:
        return (optional and value is None) or (is_count(value) and least <= value <= most)

    requirement = f"a whole number from {least} to {most:,}"
    return attrs.field(default=default, validator=_requires(requirement, holds))


def _number(default: float, requirement: str, holds: Callable[[float], bool]) -> Any:
    validator = _requires(requirement, lambda x: is_number(x) and holds(x))
    return attrs.field(default=default, validator=validator)


def _choice(*choices: Any) -> Any:
    validator = _requires(" or ".join(map(repr, choices)), choices.__contains__)
    return attrs.field(default=choices[0], validator=validator)


def _widths(hidden: Any) -> tuple[int, ...]:
    return tuple(hidden) if isinstance(hidden, list | tuple) else (hidden,)


def varying(design: EventDesign) -> list[str]:
    """The columns that differ within some stratum. Others can only modify their effects."""
    first = np.repeat(design.strata.start[:-1], design.strata.sizes)
    columns = zip(design.names, design.columns, strict=True)
    return [name for name, column in columns if (column != column[first]).any()]


@attrs.frozen(eq=False)
class Scorer:
    inputs: Inputs
    network: Layers

    def __call__(self, columns: Sequence[Floats]) -> Floats:
        layers, scores = self.network.split(self.network.weights), []
        for first in range(0, len(columns[0]), CHUNK):
            x = self.inputs([column[first : first + CHUNK] for column in columns])
            scores.append(self.network.forward(layers, x)[-1])
        return np.concatenate(scores)


class Dependence:
    """The mean score over typical rows as one covariate is set, less its mean over that covariate.

    A second covariate in `at` is set too, and each of its values is centred apart.
    """

    def __init__(self, design: EventDesign, name: str, at: Mapping[str, Any]) -> None:
        columns = dict(zip(design.names, design.columns, strict=True))
        others = [other for other in at if other != name and other in columns]
        if len(others) > 1:
            raise LongmixError(f"at= can set one other covariate, not {quoted(others)}. Pick one.")
        lower, upper = np.quantile(columns[name], [0.01, 0.99])
        grid = np.linspace(lower, upper, GRID)
        if len(distinct := pd.unique(columns[name])) <= 12:
            grid = np.sort(distinct)
        axes = {own: np.ravel(at.get(own, grid)).astype(float) for own in (*others, name)}
        self.points = pd.MultiIndex.from_product([*axes.values()], names=[*axes]).to_frame(False)
        self.size = len(axes[name])
        typical = np.quantile(columns[name], (np.arange(20) + 0.5) / 20, method="nearest")
        axes[name] = np.append(axes[name], typical)
        rows = np.random.default_rng(0).integers(design.strata.rows, size=BACKGROUND)
        *fixed, rows = np.meshgrid(*axes.values(), rows, indexing="ij")
        values = {own: column[rows] for own, column in columns.items()} | dict(
            zip(axes, fixed, strict=True)
        )
        self.shape, self.columns = rows.shape, [own.ravel() for own in values.values()]

    def of(self, scorer: Scorer) -> Floats:
        means = scorer(self.columns).reshape(self.shape).mean(axis=-1)
        level = means[..., self.size :].mean(axis=-1, keepdims=True)
        return (means[..., : self.size] - level).ravel()


@attrs.frozen(eq=False, kw_only=True)
class NetworkEstimate(Estimate):
    scorer: Scorer
    history: pd.DataFrame
    """The mean `training` and `validation` loss, by epoch."""
    best_epoch: int
    validation_strata: NDArray[np.int64]

    def scores(self, design: EventDesign) -> Floats:
        return self.scorer(design.columns)

    def curves(self, design: EventDesign) -> Sequence[str]:
        return varying(design)

    def curve(self, design: EventDesign, term: str, at: Mapping[str, Any]) -> pd.DataFrame:
        dependence = Dependence(design, term, at)
        return dependence.points.assign(estimate=dependence.of(self.scorer))

    def facts(self) -> Sequence[tuple[str, str]]:
        sizes, held = self.scorer.network.sizes, len(self.validation_strata)
        kind = "tanh" if self.scorer.network.tanh else "relu"
        shape = f"{' - '.join(map(str, sizes))}, {kind}" if len(sizes) > 2 else "one linear layer"
        epochs = f"{len(self.history):,} epochs"
        if held:
            epochs += f", of which {self.best_epoch:,} was best on {held:,} held-out strata"
        return [("Network", f"{shape}; {self.n_parameters:,.0f} weights"), ("Training", epochs)]

    def state(self) -> Mapping[str, Any]:
        network = self.scorer.network
        return {
            "inputs": attrs.asdict(self.scorer.inputs, recurse=False),
            "sizes": network.sizes,
            "weights": network.weights,
            "history": self.history,
            "best_epoch": self.best_epoch,
            "validation_strata": self.validation_strata,
        }


@attrs.frozen(kw_only=True)
class Network(Backend):
    """Scores from a network, trained by Adam on the mean stratum loss + l2 |weights|^2 / 2.

    Args:
        architecture: "mlp", or "additive_spline": one linear layer on B-splines of each covariate.
        hidden: the perceptron's hidden layers.
        activation: "relu" or "tanh".
        spline_df: the cubic B-splines of each covariate, on knots at its quantiles.
        roughness: the penalty on their second differences, against the summed log-likelihood.
        batch_strata: the strata in a mini-batch; None for all.
        epochs: at most.
        lr: the learning rate.
        l2: the weight decay, which spares the biases.
        validation: the share of strata held out for early stopping, given at least ten.
        patience: epochs without a better validation loss, after which the best is restored.
        standardize: whether inputs are centred and scaled.
        seed: of the split, the first weights and the batches.
    """

    title: ClassVar[str] = "Relational event model, neural network"
    linear: ClassVar[bool] = False

    architecture: str = _choice("mlp", "additive_spline")
    hidden: tuple[int, ...] = attrs.field(
        default=(16, 8),
        converter=_widths,
        validator=_requires(
            "up to 20 widths from 1 to 2,048",
            lambda widths: len(widths) <= 20 and all(is_count(w) and 0 < w <= 2048 for w in widths),
        ),
    )
    activation: str = _choice("relu", "tanh")
    spline_df: int = _count(8, 4, 200)
    roughness: float = _number(1.0, "a number from 0", lambda x: x >= 0)
    batch_strata: int | None = _count(None, 1, optional=True)
    epochs: int = _count(300, 1)
    lr: float = _number(0.01, "a positive number", lambda x: x > 0)
    l2: float = _number(1e-4, "a number from 0", lambda x: x >= 0)
    validation: float = _number(0.2, "a share from 0 to under 1", lambda x: 0 <= x < 1)
    patience: int = _count(25, 1)
    standardize: bool = _choice(True, False)
    seed: int | None = _count(0, 0, 2**64, optional=True)

    def __attrs_post_init__(self) -> None:
        idle = (
            ("spline_df", "roughness") if self.architecture == "mlp" else ("hidden", "activation")
        )
        for name in idle:
            if getattr(self, name) != getattr(attrs.fields(Network), name).default:
                raise LongmixError(f"{name}= has no part in architecture='{self.architecture}'")

    def learn(
        self,
        strata: Strata,
        columns: Sequence[Floats],
        used: NDArray[np.int64],
        rng: np.random.Generator,
    ) -> tuple[Scorer, NDArray[np.int64], tuple[pd.DataFrame, int, bool]]:
        """Train on the `used` strata. Copies of one are all held out, or none."""
        distinct = np.unique(used)
        count = 0
        if self.validation and len(distinct) >= LEAST_TO_SPLIT:
            count = int(np.clip(round(self.validation * len(distinct)), 1, len(distinct) - 1))
        is_held = np.isin(used, rng.permutation(distinct)[:count])
        splines = self.architecture == "additive_spline"
        training, rows = strata.take(used[~is_held])
        seen = [column[rows] for column in columns]
        inputs = Inputs.learn(seen, self.standardize, self.spline_df if splines else None)
        sample, validation = Sample(training, inputs(seen, np.float32)), None
        if count:
            held, rows = strata.take(used[is_held])
            validation = Sample(held, inputs([column[rows] for column in columns], np.float32))
        network = Layers([len(sample.x) - 1, *(() if splines else self.hidden), 1], self.activation)
        network.initialize(rng)
        roughness = self.roughness * inputs.roughness() if splines else None
        with np.errstate(over="ignore", invalid="ignore"):
            course = train(network, sample, validation, roughness, self, rng)
        return Scorer(inputs, network), used[is_held], course

    def fit(self, design: EventDesign) -> NetworkEstimate:
        strata, columns = design.strata, design.columns
        if not varying(design):
            raise LongmixError(
                f"Every term is constant within the strata: {quoted(design.names)}. Add one on "
                "which an event and its controls differ, or check stratum=."
            )
        every = np.arange(len(strata))
        scorer, held, (history, best, settled) = self.learn(
            strata, columns, every, generator(self.seed)
        )
        scores, concordance = scorer(columns), {}
        for name, chosen in (("training", np.delete(every, held)), ("held out", held)):
            if len(held):
                own, rows = strata.take(chosen)
                concordance[name] = own.concordance(scores[rows])
        unsettled = (
            f"The loss had not settled after {self.epochs:,} epochs. Raise epochs= or lr=, or "
            "take more steps in each with batch_strata=."
        )
        return NetworkEstimate(
            loglik=strata.probabilities(scores)[0],
            n_parameters=len(scorer.network.weights) - 1,  # the last bias cancels
            converged=settled,
            warnings=() if settled else (unsettled,),
            concordance=concordance,
            scorer=scorer,
            history=history,
            best_epoch=best,
            validation_strata=held,
        )

    def restore(self, state: Mapping[str, Any], **common: Any) -> NetworkEstimate:
        network = Layers(state["sizes"], self.activation, state["weights"])
        own = {name: state[name] for name in ("history", "best_epoch", "validation_strata")}
        return NetworkEstimate(scorer=Scorer(Inputs(**state["inputs"]), network), **own, **common)
