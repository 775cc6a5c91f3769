"""Past each limit in docs/limits.md, the refusal gives that limit and takes little memory."""

import functools
import re
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longmix
import longmix_rem
from longmix_censoring import simulate_censored
from longmix_many import power
from longmix_mixture import growth_mixture
from longmix_nag import mixeff_reml
from longmix_resampling import bootstrap
from longmix_smooths import curve

PAGE = Path(__file__).parents[1] / "docs" / "limits.md"
SIZES = PAGE.read_text().split("\n## ")[1]
STATED = dict(re.findall(r"^\| (.+?) \| (\d[\d,]*)\b", SIZES, re.M))
MEMORY = 200 * 2**20


def panel(subjects=20, visits=4):
    rng, row = np.random.default_rng(0), np.arange(subjects * visits)
    x, z, y = rng.standard_normal((3, len(row)))
    ids, time = np.divmod(row, visits)
    return pd.DataFrame({"id": ids, "time": time, "row": row, "x": x, "z": z, "y": y}).assign(
        count=rng.poisson(2, len(row)), moment=time + rng.random(len(row)), low=y < 0.5
    )


def fit(right, *size, left="y", **options):
    return longmix.fit(f"{left} ~ {right}", panel(*size), **options)


def by_quadrature(right, nodes, *size):
    return fit(right, *size, left="count", family="poisson", approximation=f"agq(nodes={nodes})")


censored = functools.partial(fit, left="censored(y, left=low)")


def crossed_at_random():
    a, b = np.random.default_rng(0).integers(0, 35_000, (2, 350_000))
    longmix.fit("y ~ (1 | a) + (1 | b)", pd.DataFrame({"a": a, "b": b, "y": np.sin(a + b)}))


def large_file():
    """Only its directory says so."""
    fit("x").save("fit.longmix")
    content = bytearray(Path("fit.longmix").read_bytes())
    for entry in re.finditer(b"PK\x01\x02", bytes(content)):
        struct.pack_into("<I", content, entry.start() + 24, 2**31)
    Path("fit.longmix").write_bytes(content)
    longmix.load("fit.longmix")


def mixture(formula="y ~ time + (1 | id)", data=None, **options):
    return growth_mixture(formula, panel(60) if data is None else data, seed=1, **options)


def many_outcomes():
    outcomes = {f"y{j}": np.sin(np.arange(80) * (j + 1.1)) for j in range(51)}
    mixture(" + ".join(outcomes) + " ~ time + (1 | id)", panel().assign(**outcomes), classes=2)


def event_table(rows, per_stratum, events):
    row = np.arange(rows)
    event = (row % per_stratum < events).astype(int)
    columns = {"stratum": row // per_stratum, "event": event, "x": np.sin(row)}
    return pd.DataFrame(columns).assign(sender=row % 10_007)


def event_log(events, actors):
    row = np.arange(events)
    return pd.DataFrame({"sender": row % actors, "receiver": (row + 1) % actors, "time": row})


def nag(fixed, random):
    data = np.column_stack([np.arange(9.0), np.ones((9, 2))])
    columns = {"yvid": 1, "cwid": 0, "fvid": [2], "rvid": [3], "svid": 0, "fint": 1, "rint": 0}
    mixeff_reml(data, [1, fixed, random], nvpr=1, vpr=[1], gamma=[1, 0], lb=9, **columns)


def imputed(draws):
    data = panel().assign(y=lambda d: d["y"].mask(d["row"] == 3))
    longmix.fit("y ~ x + (1 | id)", data).impute(draws, add_visits=False)


def means(**options):
    return fit("x * z", 60).means("x", **options)


PAST = {
    "Characters in a formula": lambda: fit("x + " * 25_000 + "x"),
    "Depth of brackets": lambda: fit("(" * 31 + "x" + ")" * 31),
    "Terms after interactions are expanded": lambda: fit("*".join(f"x{j}" for j in range(14))),
    "Syntax nodes in one expression": lambda: fit(f"x.isin({list(range(2_000))})"),
    "`df` or `degree` of `bs`, `cr`, `cc` or `poly`": lambda: fit("bs(x, df=1001)"),
    "Levels of a fixed factor": lambda: fit("C(id)", 5_001),
    "Columns of the fixed effects": lambda: fit("C(id):C(time)", 101, 101),
    "Rows times columns of the fixed effects": lambda: fit("C(id)", 4_000, 126),
    "Random effects for each level": lambda: fit("(poly(x, 3):bs(z, df=70) | id)", 20, 20),
    "Covariance parameters": lambda: fit("unstructured(time | id)", 20, 71),
    "Order of `ar`": lambda: fit("ar(time | id, p=51)"),
    "Rows in one dense block": lambda: fit("ou(moment | id)", 2, 5_001, route="dense"),
    "Entries of all dense blocks": lambda: fit("ou(moment | id)", 17, 4_900, route="dense"),
    "Entries in the factor of crossed effects": crossed_at_random,
    "`agq`: nodes for each effect": lambda: by_quadrature("(1 | id)", 202),
    "`agq`: points in all": lambda: by_quadrature("(1 + x + z | id)", 63),
    "Censored `quadrature`: random effects": lambda: censored("(poly(x, 8) | id)", 20, 20),
    "Censored `quadrature`: points in all": lambda: censored(
        "(1 + x + z | id)", approximation="quadrature(nodes=67)"
    ),
    "`genz`: censored rows of one subject": lambda: censored("ar1(time | id)", 2, 600),
    "`k` of a smooth": lambda: fit("s(x, k=1001)"),
    "`degree` or `order` of a smooth": lambda: fit("s(x, degree=8, k=12)"),
    "Columns of one smooth": lambda: fit("te(x, z, k=45)", 100),
    "Columns of all smooths": lambda: fit("te(x, z, k=44) + te(x, row, k=44) + te(z, row, k=44)"),
    "Points of a `curve`": lambda: curve(fit("s(x)"), "s(x)", np.zeros(1_000_001)),
    "`strengths` of a penalty": lambda: fit("x + z", penalty="lasso", strengths=10_001),
    "`l1_ratios` of an elastic net": lambda: fit(
        "x + z", penalty="elastic_net", l1_ratios=np.linspace(0, 1, 101)
    ),
    "Values from one `simulate`": lambda: fit("x").simulate(20_000_000),
    "Values from one `simulate_censored`": lambda: simulate_censored(p=10**9),
    "Values from one `impute`": lambda: imputed(10**9 + 1),
    "Values of a numeric variable in `means` without `at=`": means,
    "Pairwise contrasts": lambda: means(at={"x": [*range(101)]}).contrast(),
    "Contrasts in a family for Dunnett's adjustment": lambda: (
        fit("C(time)", 2, 502).means("time").contrast(control=0)
    ),
    "Resamples of a bootstrap": lambda: bootstrap(fit("x + (1 | id)"), resamples=10**6 + 1),
    "Rows of a cluster for CR2 errors with a serial term": lambda: fit(
        "x + ar1(time | id)", 4, 5_001
    ).tidy(vcov="CR2"),
    "Ordered categories": lambda: fit("x", 102, left="id", family="ordinal"),
    "Simulations in `power`": lambda: power(fit("x + (1 | id)"), "x", simulations=10**7 + 1),
    "Rows of a study in `power`": lambda: power(fit("x + (1 | id)"), "x", subjects=[10**7]),
    "Classes of a mixture": lambda: mixture(classes=51),
    "Outcomes of a mixture": many_outcomes,
    "Parameters of a mixture": lambda: mixture("y ~ bs(x, df=30) + (1 | id)", classes=40),
    "Starts of a mixture": lambda: mixture(classes=2, starts=10_001),
    "Numbers in all MCMC draws": lambda: mixture(classes=2, engine="mcmc(iterations=100000000)"),
    "Rows of a case-control table": lambda: longmix_rem.case_control(
        event_log(30_000, 5_000), n_controls=10_000
    ),
    "Rows times events in one stratum": lambda: longmix_rem.rem(
        "event ~ x", event_table(20_000, 20_000, 5_000), backend="clogit", stratum="stratum"
    ),
    "Levels of random effects in an event model": lambda: longmix_rem.rem(
        "event ~ x + re(sender)", event_table(30_000, 2, 1), stratum="stratum"
    ),
    "Simulated events": lambda: longmix_rem.simulate_relational_events(50_000_001, 5),
    "Dyads of a simulated network": lambda: longmix_rem.simulate_relational_events(5, 5_001),
    "Possible hyperevents in a simulation": lambda: longmix_rem.simulate_hyperevents(
        5, 300, sender_size=(2, 3)
    ),
    "`mixeff_reml`: fixed effects": lambda: nag(5_001, 2),
    "`mixeff_reml`: random effects": lambda: nag(2, 10**8 + 1),
    "Unpacked bytes of a saved file": large_file,
}


def test_each_stated_limit_is_tried():
    assert STATED.keys() == PAST.keys()


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(longmix.LongmixError) as refusal:
            PAST[name]()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    numbers = re.findall(r"\d+", str(refusal.value).replace(",", ""))
    assert STATED[name].replace(",", "") in numbers, str(refusal.value)[-400:]
    assert peak < MEMORY
