"""A mixture in longmix's archive: its options, its rows and its parameters."""

import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from longmix import archive
from longmix_mixture import _portable
from longmix_mixture._engine import ENGINE_KIND, Engine, Estimate, Task
from longmix_mixture._lasso import Lasso, Selection
from longmix_mixture._likelihood import Likelihood
from longmix_mixture._mixture import Mixture
from longmix_mixture._options import Options
from longmix_mixture._panel import Panel
from longmix_mixture._sample import Sample

VERSION = 1


@attrs.frozen(eq=False)
class SavedEngine(Engine):
    """Found only when a refit needs it, so that a file opens without its engine."""

    packed: Mapping[str, Any]

    @property
    def maximizer(self) -> Engine:
        return archive.unpack_plugin(self.packed).maximizer

    def fit(self, task: Task) -> Estimate:
        return archive.unpack_plugin(self.packed).fit(task)


def _packed_engine(mixture: Mixture) -> Mapping[str, Any]:
    if isinstance(mixture.engine, SavedEngine):
        return mixture.engine.packed
    return archive.pack_plugin(mixture.engine, ENGINE_KIND, mixture.engine_name)


def save_mixture(mixture: Mixture, path: str | os.PathLike[str]) -> None:
    estimate, likelihood, model = mixture.estimate, mixture.likelihood, mixture.sample.design.model
    options = attrs.asdict(mixture.sample.options, recurse=False)
    options["structures"] = archive.pack_spec(model.spec)["structures"]
    selection = mixture.selection and attrs.asdict(mixture.selection, recurse=False)
    if selection:
        selection["lasso"] = attrs.asdict(selection["lasso"])
    content = {
        "options": options,
        "table": archive.pack_table(mixture.sample.table),
        "classes": mixture.classes,
        "engine": _packed_engine(mixture),
        "starts": mixture.starts,
        "selection": selection,
        "optimum": _portable.export(likelihood, estimate.x[None]),
        "converged": bool(estimate.converged),
        "iterations": estimate.iterations,
        "start_logliks": estimate.start_logliks,
        "chains": 0 if estimate.draws is None else len(estimate.draws),
        "draws": None if estimate.draws is None else _portable.export(likelihood, mixture.points),
    }
    archive.write(path, "mixture", content, plugins=mixture.versions, version=VERSION)


def load_mixture(saved: archive.Archive) -> Mixture:
    """The loader behind `longmix.load`."""
    saved.require(VERSION)
    content = saved.content
    structures = {
        k: archive.unpack_plugin(own) for k, own in content["options"]["structures"].items()
    }
    options = Options(**{**content["options"], "structures": structures})
    sample = Sample.learn(options, archive.unpack_table(content["table"]))
    likelihood, draws = Likelihood(Panel(sample), content["classes"]), None
    if content["chains"]:
        draws = _portable.restore(likelihood, content["draws"])
        draws = draws.reshape(content["chains"], -1, likelihood.size)
    estimate = Estimate(
        _portable.restore(likelihood, content["optimum"])[0],
        content["converged"],
        content["iterations"],
        np.asarray(content["start_logliks"]),
        draws,
    )
    selection = content["selection"]
    selection = selection and Selection(**{**selection, "lasso": Lasso(**selection["lasso"])})
    name, engine = content["engine"]["plugin"].partition(".")[2], SavedEngine(content["engine"])
    starts = content["starts"]
    mixture = Mixture(sample, likelihood, estimate, name, engine, starts, selection, saved.plugins)
    str(mixture.summary())  # so that parts which do not agree show now, as damage
    return mixture
