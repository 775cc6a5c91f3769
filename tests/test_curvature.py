"""Closed-form second derivatives equal differences, and a wide QR equals LAPACK's."""
# ruff: noqa: PLC2701

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dense
import longmix
from longmix._gaussian.curvature import effects_curvature, linear_curvature
from longmix._gaussian.likelihood import Likelihood
from longmix._kernels import Columns
from longmix.design import build
from longmix.optimize import differences
from longmix.solver import ByPattern, ByVisit, Solver, _information
from longmix.spec import Model, Spec


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize(
    ("formula", "options", "subjects"),
    [
        ("y ~ 0 + (1 | id)", {}, 40),
        ("y ~ t + z + (1 + t + z | id)", {"weights": "w"}, 40),
        ("y ~ t + (1 + t || id)", {"dispersion": "~ arm"}, 40),
        ("y ~ t + arm + (1 + t | id) + ou(t | id)", {}, 40),
        ("y ~ z + (1 + visit | id) + ar1(visit | id)", {}, 3000),
    ],
)
def test_curvature_equals_differences_of_the_gradient(formula, options, subjects, method):
    spec = Spec.of(formula, options | {"method": method})
    design = build(Model.of(spec), dense.panel(subjects=subjects))
    model = Likelihood(design, Solver(design))
    x, p = np.random.default_rng(0).uniform(0.3, 0.9, model.covariance.size), model.p
    centre = model.at(x, profiled=False)
    standard = np.linalg.inv(centre.inverse[:p, :p])

    def both(theta):
        at = model.at(theta, profiled=False)
        root = standard @ at.inverse[:p, :p]
        return np.append(at.score.gradient, root @ root.T)

    own, hessian, slopes = effects_curvature(centre)
    wanted = differences(both, x, np.full(len(x), 1e-5))[own]
    assert_allclose(hessian, wanted[:, own], atol=1e-7 * np.abs(hessian).max())
    assert_allclose(slopes.ravel(), wanted[:, len(x) :].ravel(), atol=1e-7)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize(
    ("term", "linear"),
    [
        ("unstructured(time | id)", True),
        ("unstructured(time | id, group=treated)", True),
        ("toeplitz(time | id, group=treated)", True),
        ("toeplitz(time | id, heterogeneous=True)", False),
    ],
)
def test_a_linear_covariance_needs_no_differences(term, linear, method, monkeypatch):
    data = longmix.simulate_panel(150, 5, structure="ar1", missing=0.2, seed=0)
    fit = longmix.fit(f"y ~ x + time * treated + {term}", data, method=method)
    at = fit.solution.model.at(fit.solution.x, profiled=False)
    assert (linear_curvature(at, np.full(len(at.theta), 1e-5)) is not None) == linear
    found = fit.tidy()["df"], fit.variance_components["se"]
    monkeypatch.setattr("longmix._gaussian.solution.linear_curvature", lambda *_: None)
    fit = longmix.fit(fit.formula, data, method=method)
    assert_allclose(found[0], fit.tidy()["df"], rtol=1e-4)
    assert_allclose(found[1], fit.variance_components["se"], rtol=1e-4)


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize(
    ("term", "subjects", "options", "shared"),
    [
        ("unstructured(time | id)", 60, {}, True),
        ("unstructured(time | id, group=treated)", 3000, {}, True),
        ("(1 + time | id) + toeplitz(time | id, heterogeneous=True)", 60, {}, True),
        ("antedependence(time | id, group=treated, nugget=True)", 60, {"weights": "w"}, True),
        ("unstructured(time | id) + ou(time | id, by=x)", 60, {}, False),
        ("unstructured(time | id) + ou(time | id:visit)", 60, {}, False),
        ("unstructured(visit | id, nugget=True)", 60, {}, False),
    ],
)
def test_sums_by_visit_equal_those_by_pattern(
    term, subjects, options, shared, restricted, monkeypatch
):
    data = longmix.simulate_panel(subjects, 5, missing=0.3, seed=0)
    data = data.assign(w=1 + data["id"] % 2, site=data["id"] // 3, visit=data["time"].clip(upper=3))
    design = build(Model.of(Spec.of(f"y ~ x + treated + {term}", options)), data)
    model, rng = Likelihood(design, Solver(design)), np.random.default_rng(0)
    factor = model.data.factor(rng.uniform(0.2, 0.6, model.covariance.size))
    columns = model.data.columns[:, :3]
    monkeypatch.setattr(_information, "PART", 500)
    visits = _information.shared_visits(factor.system)
    assert (visits is not None) == shared
    if not shared:
        return
    found = ByVisit(factor, columns, visits, restricted=restricted)
    wanted, root = (
        ByPattern(factor, columns, restricted=restricted),
        rng.normal(size=(len(factor.theta), 4)),
    )
    assert_allclose(found.slopes, wanted.slopes, atol=1e-9)
    assert_allclose(found.information, wanted.information, atol=1e-8)
    assert_allclose(found.weighted(root), wanted.weighted(root), atol=1e-8)


def test_a_balanced_slope_has_the_subjects_degrees_of_freedom():
    data = longmix.simulate_panel(30, 6, intercept_sd=1, slope_sd=0.5, seed=0)
    table = longmix.fit("y ~ time + (1 + time | id)", data).tidy()
    assert_allclose(table["df"], 29, rtol=1e-4)


@pytest.mark.parametrize(("width", "lead"), [(17, 0), (25, 1), (40, 9), (67, 17)])
def test_a_wide_qr_keeps_its_digits(width, lead):
    x = np.random.default_rng(width).normal(size=(12_000, width)) + 1e6
    x[:, 0], x[:, 3] = 1, x[:, 1]
    start = np.arange(0, len(x) + 1, 40) if lead else None
    between, within = Columns(list(x.T)).split(start, lead)
    kept, rows = np.arange(width) != 3, np.vstack([between.reshape(-1, width), within])
    assert within[3, 3] < 1e-6
    found, wanted = (np.abs(np.linalg.qr(own[:, kept], mode="r")) for own in (rows, x))
    assert_allclose(found, wanted, rtol=1e-8, atol=1e-5)
