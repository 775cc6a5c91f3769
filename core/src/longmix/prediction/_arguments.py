"""A family's keyword arguments as numbers and coefficients, whatever engine estimated them."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from longmix.design import Design
from longmix.errors import LongmixError
from longmix.parameters import Floats, Interval, Positive, Real

SCALES = {"real": Real, "positive": Positive, "interval": Interval}


@attrs.frozen(eq=False)
class Arguments:
    constants: Mapping[str, Any]
    regressions: Mapping[str, Mapping[str, Any]]
    """For each further predictor: its keyword, its scale with any bounds, and its coefficients."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], design: Design) -> Arguments:
        """From their values on a design without weights."""
        family, regressions = design.model.family, {}
        constants = {k: v for k, v in arguments.items() if k not in family.row_arguments}
        for name, matrix in design.predictors.items():
            keyword, parameter = family.predictor(name, design.response)
            scale = next((key for key, kind in SCALES.items() if type(parameter) is kind), None)
            if scale is None:
                raise _unknown(keyword)
            bounds = attrs.astuple(parameter)[1:]  # type: ignore[arg-type]
            values = np.broadcast_to(constants.pop(keyword), design.n_obs)
            coef = _regressed(matrix.array(), SCALES[scale](values, *bounds).coordinates())
            regressions[name] = {"keyword": keyword, "scale": scale, "bounds": bounds, "coef": coef}
        declared = family.parameters(design.response)
        for key, value in constants.items():
            if key not in declared and np.shape(value)[:1] == (design.n_obs,):
                raise _unknown(key)
        return cls(constants, regressions)

    def __call__(self, design: Design) -> dict[str, Any]:
        family, arguments, columns = (
            design.model.family,
            dict(self.constants),
            design.response.columns,
        )
        for name, own in self.regressions.items():
            linear = design.predictors[name].times(own["coef"])
            scale = SCALES[own["scale"]](0.0, *own["bounds"])
            arguments[own["keyword"]] = scale.natural(linear[:, None])
        arguments |= {key: columns[key] for key in family.row_arguments if key in columns}
        weighted = None if design.weights is None else family.weighted(design.weights, arguments)
        return weighted or arguments


def _regressed(columns: Floats, values: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    lengths[lengths == 0] = 1
    return np.linalg.lstsq(columns / lengths, values)[0] / lengths


def _unknown(keyword: str) -> LongmixError:
    return LongmixError(
        f"The family's '{keyword}' varies by row in a way that cannot be saved. Give it a formula "
        "on a Real, Positive or Interval parameter, or keep the fit with pickle."
    )
