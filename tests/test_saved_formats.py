"""Files of each format that was ever written still open, and give the answers they gave then.

Never write them again: a new format gets a folder of its own. `answers.json` was recorded from the
fits before they were saved, on data simulated by `test_saving.panel`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longmix

FILES = sorted(Path(__file__).parent.glob("data/format-*/*.longmix"))
COLUMNS = ["estimate", "se", "df", "lower", "upper"]


def answers(fit, rows, with_data):
    new = pd.DataFrame(rows)
    strangers, interval = new.assign(id="new"), fit.design.model.spec.se
    found = {
        "loglik": fit.loglik,
        "tidy": fit.tidy()[COLUMNS],
        "variances": fit.variance_components[["estimate", "se"]],
        "given": fit.predict(strangers[:1], "forecast", interval, given=strangers[1:]),
        **{mode: fit.predict(strangers, mode, interval) for mode in ("marginal", "new_cluster")},
    }
    if with_data:
        found |= {"forecast": fit.predict(new, "forecast", interval), "fitted": fit.fitted[:5]}
    return {name: np.asarray(value, float).tolist() for name, value in found.items()}


def test_the_files_are_there():
    assert len(FILES) >= 8


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_fit_gives_its_answers(path):
    recorded = json.loads(path.with_name("answers.json").read_text())
    model, _, without = path.stem.partition("-")
    fit = longmix.load(path)
    for name, found in answers(fit, recorded["rows"], not without).items():
        found, wanted = np.array(found), np.array(recorded[model][name])
        if name == "forecast" and found.ndim == 2:
            # An observed row's variance is 0, so its `se` is the root of a rounding error.
            exact = wanted[:, 1] ** 2 < 1e-14
            assert (found[exact, 1] ** 2 < 1e-14).all()
            found[exact, 1] = wanted[exact, 1] = 0
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-8, err_msg=name)
    assert fit.formula in fit.summary()


def test_a_model_that_would_now_be_refused_still_opens():
    fit = longmix.load(Path(__file__).parent / "data/format-1/refused/traps.longmix")
    assert fit.loglik == pytest.approx(-67.76118478157257)
    assert fit.fitted.iloc[0] == pytest.approx(1.9657776624447083)
    with pytest.raises(longmix.LongmixError, match="too many arguments"):
        longmix.fit(fit.formula, fit.design.table.to_pandas())
