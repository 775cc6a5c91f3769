"""An event fit in the archive format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from longmix import archive
from longmix.tables import Table
from longmix_rem._backend import BACKEND_KIND, Backend, Estimate
from longmix_rem._design import EventDesign, Layout, learn
from longmix_rem._strata import Strata

if TYPE_CHECKING:
    from longmix_rem._result import EventFit

VERSION = 1


def save(fit: EventFit, path: str | os.PathLike[str]) -> None:
    design, estimate = fit.design, fit.estimate
    backend = archive.pack_plugin(fit.backend, BACKEND_KIND, fit.backend_name)
    content = {
        "backend": backend,
        "layout": attrs.asdict(design.layout),
        "table": archive.pack_table(design.table),
        "start": design.strata.start,
        "event": design.strata.event,
        "dropped": design.dropped,
        "common": {field.name: getattr(estimate, field.name) for field in attrs.fields(Estimate)},
        "state": estimate.state(),
    }
    archive.write(path, "rem", content, plugins=fit.versions, version=VERSION)


def restore(
    saved: archive.Archive,
) -> tuple[str, Backend, EventDesign, Estimate, Mapping[str, str]]:
    saved.require(VERSION)
    content = saved.content
    backend = archive.unpack_plugin(content["backend"])
    table = archive.unpack_table(content["table"])
    strata = _strata(table, content["start"], content["event"])
    design = learn(Layout(**content["layout"]), table, strata, content["dropped"])
    name = content["backend"]["plugin"].partition(".")[2]
    estimate = backend.restore(content["state"], **content["common"])
    return name, backend, design, estimate, saved.plugins


def _strata(table: Table, start: Any, event: Any) -> Strata:
    """The kernel trusts its strata, so those of a file are checked first."""
    strata = Strata(np.ascontiguousarray(start, np.int64), np.ascontiguousarray(event, np.int32))
    if not (
        strata.event.shape == (len(table),)
        and (strata.start[0], strata.start[-1]) == (0, len(table))
        and (strata.sizes > 1).all()
        and np.isin(strata.event, (0, 1)).all()
        and (strata.sums(strata.event) % strata.sizes > 0).all()
    ):
        raise ValueError("its strata do not fit its rows")
    return strata
