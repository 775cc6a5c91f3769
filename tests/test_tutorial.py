"""The tutorial's code, without pip. `tox -e tutorial` follows the whole page."""

import re

import numpy as np
import pytest
from scipy import linalg

from installation import pages, simulated

PAGE = "docs/tutorial.md"
FILES = {path: text for path, text in pages.steps(PAGE) if path}


def defined(source, name):
    exec(source, names := {"__name__": __name__})
    return names[name]


def test_its_package_passes_its_test_and_prints_what_the_page_shows(tmp_path):
    package, site = tmp_path / "package", tmp_path / "site"
    package.mkdir()
    for path, text in FILES.items():
        (tmp_path if path == "analysis.py" else package).joinpath(path).write_text(text)
    assert "1 passed" in simulated.python("-m", "pytest", "-q", cwd=package)
    simulated.install(package, package, site)
    printed = simulated.python("analysis.py", cwd=tmp_path, site=site)
    page = (pages.ROOT / PAGE).read_text()
    assert printed == re.search(r"```text\n(.*?)```", page, re.S)[1]
    for name, truth in {"period": 8, "damping": 0.2}.items():
        estimate, se = map(float, re.search(rf"{name} +(\S+) +(\S+)", printed).groups())
        assert abs(estimate - truth) < 3 * se < truth / 4


def test_its_kernel_is_that_of_the_differential_equation():
    structure = defined(FILES["longmix_oscillator.py"], "Oscillator")()
    drift = np.array([[0, 1], [-(0.3**2) - (2 * np.pi / 5) ** 2, -0.6]])
    stationary = linalg.solve_continuous_lyapunov(drift, -np.diag([0, 1]))
    lags = np.array([0.2, 1, 7])
    wanted = [(linalg.expm(drift * lag) @ stationary)[0, 0] / stationary[0, 0] for lag in lags]
    assert structure.kernel(0, lags, damping=0.3, period=5) == pytest.approx(wanted)


def test_the_mistake_that_it_suggests_is_caught():
    wrong = FILES["longmix_oscillator.py"].replace("np.diag([1, stiffness])", "np.eye(2)")
    with pytest.raises(AssertionError, match="stationary covariance"):
        defined(wrong, "longmix").testing.check(defined(wrong, "Oscillator")())
