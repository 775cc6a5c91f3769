"""What `longmix.testing.check` asks of a backend."""

import numpy as np
import pandas as pd
from scipy import special

import longmix
from longmix.testing import Kit, Problems, close, far, reloaded
from longmix_rem._api import rem
from longmix_rem._backend import BACKEND_KIND, Backend
from longmix_rem._result import EventFit

STRATA, SIZE = 600, 4
SLOPES = pd.Series({"x": 1.0, "z": -0.5})
EFFECTS = {"tv": "tv(w)", "nl": "nl(w)", "tvnl": "tvnl(w)", "re": "re(sender)"}


def _events(rng: np.random.Generator) -> pd.DataFrame:
    """The row with the highest log rate plus Gumbel noise is the event."""
    data = pd.DataFrame(rng.standard_normal((STRATA * SIZE, 4)), columns=["x", "z", "w", "o"])
    utility = data[SLOPES.index] @ SLOPES + data["o"] + rng.gumbel(size=len(data))
    stratum = data.index // SIZE
    return data.assign(
        event=1 * (utility == utility.groupby(stratum).transform("max")),
        stratum=stratum,
        time=stratum / STRATA,
        sender=rng.choice(list("abcdefgh"), len(data)),
    )


def problems(backend: Backend, rng: np.random.Generator) -> Problems:
    if unknown := set(backend.effects) - EFFECTS.keys():
        yield f"`effects` names {sorted(unknown)}. Choose from {list(EFFECTS)}"
    data = _events(rng)
    for kind in (None, *backend.effects):
        formula = "event ~ x + z + offset(o)" + (f" + {EFFECTS[kind]}" if kind else "")
        fit = rem(formula, data, backend=backend, stratum="stratum", time="time")
        yield from (f"on {formula}, {problem}" for problem in _of_fit(fit, data))


def _of_fit(fit: EventFit, data: pd.DataFrame) -> Problems:
    design, scores = fit.design, fit.scores
    columns = np.column_stack(design.columns)
    if not close(columns, data[SLOPES.index].to_numpy()[design.positions]):
        yield "`fit` changes the design's columns. Work on copies"
    if np.shape(scores) != (len(data),) or not np.isfinite(scores).all():
        yield "`scores` must give one finite number for each row"
    given = design.align(scores, "score").to_numpy()
    logs = special.log_softmax((given + data["o"].to_numpy()).reshape(-1, SIZE), axis=1)
    if not close(fit.loglik, loglik := logs.ravel() @ data["event"], 1e-6):
        yield (
            f"`loglik` is {fit.loglik:.4f}, but its scores give {loglik:.4f}. Leave the offset out "
            "of `scores`, and any penalty out of `loglik`"
        )
    few = data[: 3 * SIZE]
    if not close(fit.predict(few, "score") - few["o"], given[: len(few)], 1e-6):
        yield "a row's score depends on the other rows. Keep what `fit` learns in the estimate"

    # A constant added to a stratum's scores changes nothing, so only departures are compared.
    cells = np.column_stack([given, data[SLOPES.index]]).reshape(STRATA, SIZE, -1)
    departures = (cells - cells.mean(axis=1, keepdims=True)).reshape(len(data), -1)
    slopes, left = np.linalg.lstsq(departures[:, 1:], departures[:, 0])[:2]
    if fit.backend.linear and not design.effects and left.sum() > 1e-8:
        yield "its scores are not linear in the columns. Set linear = False on the class"
    if not fit.converged or far(slopes, SLOPES.to_numpy(), 1.5 / STRATA**0.5, bias=0.1):
        yield (
            f"its scores have the slopes {slopes.round(3)} where {SLOPES.to_numpy()} are true, "
            f"and converged is {fit.converged}. Maximize `design.strata.likelihood`"
        )
    if fit.estimate.vcov is not None and not design.effects:
        exact = np.linalg.inv(design.strata.likelihood(design.columns, slopes).information)
        if not close(fit.se[SLOPES.index] / exact.diagonal() ** 0.5, np.ones(len(SLOPES)), 0.15):
            yield "`vcov` is far from the inverse of the information. Check its scale"
    if not close(fit.backend.fit(design).loglik, fit.loglik):
        yield "two fits of one design differ. Make the seed an option with a default"
    if not close(reloaded(fit).predict(few, "score"), fit.predict(few, "score")):
        yield "a loaded fit has other scores. Put all that `restore` needs in `state()`"


@longmix.hookimpl
def longmix_register(registry: longmix.Registrar) -> None:
    registry.add(BACKEND_KIND, Kit(Backend, problems), kind="conformance")
