"""The Gaussian solve to which every model reduces.

Prepare a `Solver` once for a design, then factor it at any parameters. The local step eliminates
each subject's random effects and serial processes; the global step factors the other groupings.
"""

from longmix._covariance import Component, Covariance, Effects, Process, Spanning
from longmix._kernels import NotPositiveDefinite, single_threaded_kernels
from longmix.solver._condense import Condensed
from longmix.solver._factor import Factor, Projection, Score
from longmix.solver._information import ByPattern, ByVisit, closed_sums
from longmix.solver._panels import factor as factor_in_place
from longmix.solver._panels import invert as invert_in_place
from longmix.solver._posterior import Posterior
from longmix.solver._solver import Solver
from longmix.solver._start import moment_starts
from longmix.solver._threads import single_threaded_blas

__all__ = [
    "ByPattern",
    "ByVisit",
    "Component",
    "Condensed",
    "Covariance",
    "Effects",
    "Factor",
    "NotPositiveDefinite",
    "Posterior",
    "Process",
    "Projection",
    "Score",
    "Solver",
    "Spanning",
    "closed_sums",
    "factor_in_place",
    "invert_in_place",
    "moment_starts",
    "single_threaded_blas",
    "single_threaded_kernels",
]
