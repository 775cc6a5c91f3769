"""`rem`: from a formula and a table to a fit."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

from longmix import LongmixError, LongmixWarning, registry
from longmix.errors import quoted
from longmix.solver import single_threaded_blas
from longmix_rem._backend import BACKEND_KIND, Backend
from longmix_rem._design import EventDesign, Layout, build, find_layout
from longmix_rem._formula import parse
from longmix_rem._result import EventFit
from longmix_rem._summary import layout_note

logger = logging.getLogger("longmix.rem")


def rem(
    formula: str,
    data: Any,
    *,
    backend: str | Backend = "gam",
    case: str | None = None,
    stratum: str | None = None,
    time: str | None = None,
    reference: Mapping[str, Any] | None = None,
    **options: Any,
) -> EventFit:
    """Fit a relational event model to case-control data.

    Args:
        formula: `event ~ x + a:b + nl(z) + tv(w) + tvnl(v) + re(sender) + offset(o)`. The left
            side names the indicator, and is left out for wide data.
        data: a pandas, polars or pyarrow table. Long: a row for each event and each control.
            Wide: a row for each pair, with x as `x`, `d_x`, or `x_ev` and `x_nv`.
        backend: "gam", "clogit", "nn" or another plugin's name; or a call in text, or an instance.
        case: the indicator, in place of the formula's left side.
        stratum: the column that groups each event with its controls. By default a column named
            `stratum`; without one, each event must be followed by its controls.
        time: the column of times, which tv() and tvnl() need. It also orders the fit tests.
        reference: `{"kind": "call"}`: the reference levels of factors.
        **options: the backend's own, such as `k=` and `gam_method=`, or `hidden=` and `seed=`.
    """
    name, engine = find_backend(backend, options)
    layout = read_layout(formula, data, name, engine, case, stratum, time, reference)
    return fit_design(name, engine, build(layout, data))


def find_backend(backend: str | Backend, options: Mapping[str, Any]) -> tuple[str, Backend]:
    if isinstance(options.get("method"), str) and registry.exists(BACKEND_KIND, options["method"]):
        raise LongmixError(f"Write backend='{options['method']}' in place of method=.")
    if not isinstance(backend, str | Backend):
        raise LongmixError(f"backend={backend!r} is not valid. Give a name, or a Backend instance.")
    if isinstance(backend, Backend):
        for known in registry.names(BACKEND_KIND):  # so that an instance is found by its name
            if type(backend).__module__.startswith(_package_of(known)):
                registry.get(BACKEND_KIND, known)
    name, engine = registry.resolve(BACKEND_KIND, backend, Backend)
    return name, registry.create(engine, name, (), options) if options else engine


def _package_of(backend: str) -> str:
    entries = registry.installed()
    return next(e.module for e in entries if (e.kind, e.name) == (BACKEND_KIND, backend))


def read_layout(
    formula: str,
    data: Any,
    name: str,
    engine: Backend,
    case: str | None,
    stratum: str | None,
    time: str | None,
    reference: Mapping[str, Any] | None,
) -> Layout:
    if not isinstance(formula, str):
        raise LongmixError("The formula must be text. Call rem('event ~ x', data).")
    parsed = parse(formula)
    if refused := [term.label for term in parsed.effects if term.kind not in engine.effects]:
        raise LongmixError(
            f"The {name} backend cannot fit {quoted(refused)}. Use backend='gam', or name the "
            "covariate without the brackets."
        )
    if not isinstance(reference, Mapping | None):
        raise LongmixError("reference= must map factors to levels, as in {'kind': 'call'}.")
    asked = Layout(formula, case, stratum, time, dict(reference or {}), engine.linear)
    layout = find_layout(asked, data)
    if not layout.wide:
        found = layout.case != (case or parsed.indicator)
        logger.log(logging.WARNING if found else logging.INFO, layout_note(layout))
    return layout


def fit_design(name: str, engine: Backend, design: EventDesign) -> EventFit:
    with single_threaded_blas():
        fit = EventFit(name, engine, design, engine.fit(design))
    for message in fit.warnings:
        warnings.warn(message, LongmixWarning, stacklevel=3)
    return fit
