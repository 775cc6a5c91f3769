"""What the plots draw is what the fit says."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import longmix
from longmix import LongmixError
from longmix_report import correlation_by_lag, plot_ranking
from longmix_smooths import curve


def panel(subjects=30, seed=0):
    rng = np.random.default_rng(seed)
    ids, t = np.divmod(np.arange(subjects * 5), 5)
    data = pd.DataFrame({"id": ids, "t": t, "x": rng.normal(size=len(ids))})
    data["arm"] = np.where(ids % 2, "$a^$", "_b")
    noise = rng.normal(size=subjects)[ids] + rng.normal(size=len(ids))
    return data.assign(y=data.x + 0.3 * t + ids % 2 + noise)


@pytest.fixture(scope="module")
def fit():
    return longmix.fit("y ~ x + t + arm + (1 | id)", panel().sample(140, random_state=0))


@pytest.mark.parametrize(
    "kind", ["residuals", "correlation", "trajectories", "random_effects", "influence"]
)
def test_a_given_axes_is_drawn_on_and_returned(fit, kind):
    ax = Figure().subplots()
    assert fit.plot(kind, ax=ax) is ax
    assert ax.has_data()
    assert ax.figure.axes == [ax]


def test_residual_panels_hold_the_whitened_residuals(fit):
    level, shape, *_ = fit.plot(ax=Figure())
    np.testing.assert_allclose(level.lines[0].get_ydata(), fit.whitened_residuals)
    np.testing.assert_allclose(level.lines[0].get_xdata(), fit.predict(mode="zero"))
    np.testing.assert_allclose(shape.lines[-1].get_ydata(), np.sort(fit.whitened_residuals))


def test_many_rows_become_a_density_that_counts_them_all():
    fit = longmix.fit("y ~ x + t + (1 | id)", panel(4000))
    ax = fit.plot(ax=Figure().subplots())
    assert ax.images[0].get_array().sum() == 20_000
    assert max(len(line.get_xdata()) for line in ax.lines) < 100


def test_correlation_by_lag_shows_the_data_and_the_model():
    data = panel(300)
    data["y"] = np.random.default_rng(0).normal(size=(300, 5)).cumsum(axis=1).ravel()
    fit = longmix.fit("y ~ t + (1 | id)", data.sample(frac=1, random_state=0))
    table = correlation_by_lag(fit)
    wide = (data.y - fit.predict(data, "zero")).to_numpy().reshape(-1, 5)
    for lag in range(1, 5):
        a, b = wide[:, lag:].ravel(), wide[:, :-lag].ravel()
        assert table.observed[lag] == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)))
    between, within = fit.variance_components.estimate**2
    np.testing.assert_allclose(table.fitted, between / (between + within), atol=0.01)
    assert table.observed[1] > table.upper[1]
    assert table.observed[4] < table.lower[4]


def test_trajectories_are_marginal_means_in_lines_that_differ_without_colour():
    data = panel()
    fit = longmix.fit("y ~ t * arm + (1 | id)", data)
    ax = fit.plot("trajectories", subjects=0, ax=Figure())
    (first, seen, second, _), own = ax.lines, data[data.arm == "$a^$"]
    np.testing.assert_allclose(first.get_ydata(), fit.predict(own.head(5), "marginal"))
    np.testing.assert_allclose(seen.get_ydata(), own.groupby("t").y.mean())
    assert first.get_linestyle() != second.get_linestyle()
    assert len(ax.collections) == 2


def test_subjects_and_random_effects(fit):
    (box, _) = fit.plot("subjects", [3, 4], ax=Figure())
    rows = [index for index in range(15, 20) if index in fit.fitted.index]
    np.testing.assert_allclose(box.lines[1].get_ydata(), fit.fitted[rows])
    ax = fit.plot("random_effects", ax=Figure())
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), np.sort(fit.random_effects.estimate))


def test_means_show_the_users_labels_as_text(fit):
    ax = fit.plot("means", "arm", ax=Figure())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.means("arm").estimate)
    ax.figure.savefig(io.BytesIO(), format="png")  # as mathematics, "$a^$" is an error
    assert [text.get_text() for text in ax.get_xticklabels()] == [r"\$a^\$", "_b"]


def test_smooths():
    fit = longmix.fit("y ~ s(x) + t + (1 | id)", panel())
    ax = fit.plot("smooths", ax=Figure())
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), curve(fit).estimate)


def test_paths_and_rankings():
    pytest.importorskip("longmix_penalties")
    selection, data = pytest.importorskip("longmix_selection"), panel()
    fit = longmix.fit("y ~ x + t + (1 | id)", data, penalty="lasso")
    (paths, losses), path = fit.plot("path", ax=Figure()), fit.details["penalty"]
    np.testing.assert_allclose(paths.lines[0].get_ydata(), path.coef["x"] * data.x.std(ddof=0))
    np.testing.assert_allclose(losses.lines[0].get_ydata(), path.table["bic"])
    ranked = selection.rank_structures("y ~ x", data, {"none": None, "intercept": "(1 | id)"})
    ax = plot_ranking(ranked, ax=Figure())
    np.testing.assert_allclose(ax.lines[0].get_xdata(), ranked.ranking["delta"][::-1])


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["residual"], {}, "Did you mean 'residuals'"),
        (["residuals"], {"colour": "red"}, "It takes panel, time"),
        (["residuals"], {"ax": [1, 2]}, "4 matplotlib Axes"),
        (["smooths"], {}, "no smooth"),
        (["path"], {}, "no path"),
        (["means"], {}, "Name the factor"),
        (["trajectories", "x"], {}, "cannot be told apart"),
        (["subjects", [99]], {}, "No fitted id is '99'"),
    ],
)
def test_refusals(fit, args, options, message):
    with pytest.raises(LongmixError, match=message):
        fit.plot(*args, **options)


def test_numbers_within_c_are_groups():
    fit = longmix.fit("y ~ t + C(dose) + (1 | id)", panel().assign(dose=lambda d: d.id % 3))
    legend = fit.plot("trajectories", ax=Figure()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["0", "1", "2"]
