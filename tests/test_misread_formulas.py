"""A formula that would be misread is refused, whichever function is given it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import longmix
from longmix_many import fit_many, power
from longmix_mixture import growth_mixture
from longmix_rem import case_control, rem
from longmix_selection import rank_structures

CALLS = {
    "fit": lambda terms, data: longmix.fit(f"y ~ {terms} + (1 | id)", data),
    "many": lambda terms, data: fit_many(f"y ~ {terms} + (1 | id)", data, ["y", "x"]),
    "power": lambda terms, data: power(f"y ~ {terms} + (1 | id)", "Intercept", data=data),
    "ranking": lambda terms, data: rank_structures(f"y ~ {terms}", data, candidates=["(1 | id)"]),
    "mixture": lambda terms, data: growth_mixture(f"y ~ {terms} + (1 | id)", data, classes=2),
    "events": lambda terms, data: rem(f"event ~ {terms}", data, backend="clogit", stratum="id"),
}


@pytest.fixture(scope="module")
def data():
    data = longmix.simulate_panel(30, 4, intercept_sd=1, seed=0)
    more = {"a": data["x"] > 0, "b": data["y"] > 1, "event": data["time"] == 0}
    return data.assign(**more, **{"CD4+": np.exp(data["x"]), "CD4-": np.exp(data["y"])})


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("I(a + b)", "True \\+ True is True"),
        ("np.exp(x, time)", "too many arguments"),
        ("scale(`CD4+`) + scale(`CD4-`)", "differ only in symbols"),
    ],
)
def test_terms_are_refused(call, terms, message, data):
    with pytest.raises(longmix.LongmixError, match=message):
        CALLS[call](terms, data)


@pytest.mark.parametrize("call", ["fit", "many", "mixture"])
def test_visits_in_the_order_of_their_first_rows_are_refused(call, data):
    shuffled = data.sample(frac=1, random_state=1)
    visits = pa.array(np.array(["first", "second", "third", "last"])[shuffled["time"].astype(int)])
    table = pa.table(pd.DataFrame(shuffled)).append_column("visit", visits.dictionary_encode())
    with pytest.raises(longmix.LongmixError, match="order of the visits"):
        CALLS[call]("x + antedependence(visit | id)", table)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("column", "slip"), [("arm", "drug "), ("id", "S0")])
def test_two_spellings_of_a_label_are_refused(call, column, slip, data):
    data = data.assign(arm=np.where(data["a"], "drug", "placebo"), id="s" + data["id"].astype(str))
    data.loc[3, column] = slip
    with pytest.raises(longmix.LongmixError, match=f"'{column}' has the labels .* look like one"):
        CALLS[call]("arm", data)


def test_two_spellings_of_an_actor_are_refused():
    log = pd.DataFrame({"sender": ["ann", "bob", "cy"], "receiver": ["bob ", "cy", "ann"]})
    with pytest.raises(longmix.LongmixError, match=r"'bob' .* and 'bob ' .* look like one"):
        case_control(log.assign(time=[1, 2, 3]))
    assert len(case_control(log.astype("category").assign(time=[1, 2, 3]), n_controls=1)) == 6


def test_a_factor_that_is_left_with_one_level_is_named(data):
    data = data.assign(arm=np.where(data["a"], "drug", "placebo"), y=data["y"].where(data["a"]))
    with pytest.warns(longmix.LongmixWarning, match="only one level of 'arm'"):
        longmix.fit("y ~ arm + time", data)
