"""Estimates and their uncertainty as the content of a file."""

from collections.abc import Mapping
from typing import Any

import attrs

from longmix.design import Design
from longmix.prediction._arguments import Arguments
from longmix.prediction._estimates import STEP, Estimates, Serial, Uncertainty


def pack_estimates(estimates: Estimates, design: Design) -> dict[str, Any]:
    family: Any = estimates.arguments
    if family is not None and not isinstance(family, Arguments):
        unweighted = attrs.evolve(design, weights=None)
        family = Arguments.of(family(unweighted), unweighted)
    return {
        "coef": estimates.coef,
        "random": dict(estimates.random),
        "serial": {key: attrs.asdict(own, recurse=False) for key, own in estimates.serial.items()},
        "noise": estimates.noise,
        "dispersion": estimates.dispersion,
        "family": family and attrs.asdict(family, recurse=False),
    }


def unpack_estimates(packed: Mapping[str, Any]) -> Estimates:
    return Estimates(
        packed["coef"],
        packed["random"],
        {label: Serial(**own) for label, own in packed["serial"].items()},
        packed["noise"],
        packed["dispersion"],
        packed["family"] and Arguments(**packed["family"]),
    )


def pack_uncertainty(uncertainty: Uncertainty, design: Design) -> dict[str, Any]:
    """A variance does not depend on the correlation in time, so the moves leave that out."""
    moves = [pack_estimates(moved, design) for moved in uncertainty.moves]
    for moved in moves:
        for own in moved["serial"].values():
            own.update(parameters=[], visits=None)
    return {"root": uncertainty.root, "unknown": uncertainty.unknown, "step": STEP, "moves": moves}


def unpack_uncertainty(packed: Mapping[str, Any], estimates: Estimates) -> Uncertainty:
    def move(own: Mapping[str, Any]) -> Estimates:
        moved = unpack_estimates(own)
        serial = {k: attrs.evolve(s, sd=moved.serial[k].sd) for k, s in estimates.serial.items()}
        return attrs.evolve(moved, serial=serial)

    moves = [move(own) for own in packed["moves"]]
    return Uncertainty(packed["root"], packed["unknown"], moves, packed["step"])
