"""Each command against the library call that it stands for."""

import io
import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix._cli import main  # noqa: PLC2701

FORMULA = "y ~ x + arm + (1 | id) + ar1(time | id)"
DATA = longmix.simulate_panel(30, structure="ar1", intercept_sd=1, seed=0).round(4)
DATA["arm"] = DATA.pop("treated").map({0: "placebo", 1: "drug"})
DATA.loc[4, "y"] = None
CLEAN = DATA.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("longmix.cli._output.QUIET_SECONDS", 600)
    DATA.to_csv("a.csv", index=False)

    def run(*arguments):
        status = main(arguments)
        out, err = capsys.readouterr()
        record = json.loads(out) if "--json" in arguments and out else err
        return SimpleNamespace(status=status, out=out, err=err, record=record)

    return run


def installed(name):
    if not longmix.registry.exists("command", name):
        pytest.skip(f"the command {name} is not installed")


def test_json_holds_the_librarys_fit(run):
    record = run(
        "fit", "a.csv", FORMULA, "--json", "--method=ml", "--reference", "arm=placebo"
    ).record
    fit = longmix.fit(FORMULA, DATA, method="ml", reference={"arm": "placebo"})
    assert record["coef"] == pytest.approx(fit.coef.to_dict())
    assert record["se"] == pytest.approx(fit.se.to_dict())
    assert (record["loglik"], record["n_obs"]) == pytest.approx((fit.loglik, 179))
    assert record["converged"] is True


def test_the_summary_is_the_librarys(run):
    DATA.to_csv("b.csv", sep=";", decimal=",")
    assert run("fit", "b.csv", FORMULA).out == f"{longmix.fit(FORMULA, DATA).summary()}\n"


def test_the_arguments_of_plugins_are_options(run):
    options = "--unpenalized", "x", "--no-standardize", "--penalty", "ridge(9)", "--json"
    record = run("fit", *options, "a.csv", FORMULA).record
    fit = longmix.fit(FORMULA, DATA, penalty="ridge(9)", unpenalized="x", standardize=False)
    assert record["coef"] == pytest.approx(fit.coef.to_dict())


def test_censored_text_reaches_the_library(run):
    if not longmix.registry.exists("response", "censored"):
        pytest.skip("censoring is not installed")
    data = DATA.assign(y=DATA.y.astype(str).mask(DATA.y < -0.5, "<-0.5"))
    data.assign(y=data.y.str.replace(".", ",")).to_csv("b.csv", sep=";", decimal=",")
    formula = "censored(y) ~ x + (1 | id)"
    loglik = run("fit", "b.csv", formula, "--json").record["loglik"]
    assert loglik == pytest.approx(longmix.fit(formula, data).loglik)


@pytest.mark.parametrize(
    ("line", "arguments", "cause"),
    [
        ("", ["y ~ age"], "no column 'age'"),
        ("", ["y ~ eval('1')"], "calls eval"),
        ("1,2,3,4,5,6,7", [FORMULA], "7 fields"),
        ("1,9,pending,1,drug", [FORMULA], "'pending'"),
        ("1,9.5,1,1,drug", [FORMULA], "(182: 9.5)"),
        ("", ["y ~ ar1(arm | id)"], "--levels"),
        ("", [FORMULA, "--familly", "poisson"], "Did you mean 'family'"),
        ("", [FORMULA, "--max-iterations", "many"], "--max-iterations"),
        ("", [FORMULA, "--plugins", "ou"], "not among the selected"),
        ("", [], "FORMULA"),
        ("", [FORMULA, "--output", "./a.csv"], "overwrite an input"),
        ("", [FORMULA, "--save", "link.csv"], "overwrite an input"),
        ("", [FORMULA, "--report", "a.csv"], "overwrite an input"),
        ("", [FORMULA, "--save", "b.csv", "--output", "b.csv"], "one file"),
        ("", [FORMULA, "--save", "nowhere/b"], "existing folder"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(run, tmp_path, line, arguments, cause):
    (tmp_path / "a.csv").write_text(CLEAN + line)
    (tmp_path / "link.csv").hardlink_to("a.csv")
    result = run("fit", "a.csv", *arguments)
    assert (result.status > 0, result.out, result.err.count("\n")) == (True, "", 1)
    assert cause in result.err
    assert (tmp_path / "a.csv").read_text() == CLEAN + line


@pytest.mark.parametrize("ids", [DATA.id, DATA.id.astype(str).replace("8", "007")])
def test_predictions_match_levels_whatever_else_the_new_file_holds(run, ids):
    data = DATA.assign(id=ids, arm=np.tile(["0", "1", "3+"], 60))
    data.to_csv("a.csv", index=False)
    assert run("fit", "a.csv", FORMULA, "--save", "fit.longmix").status == 0
    new = data[(DATA.id == 7) & (data.arm != "3+")].drop(columns="y").assign(note="=1")
    expected = longmix.fit(FORMULA, data).predict(new, interval="prediction")
    for table in (new, pd.concat([new, new[:1].assign(id="new")])):
        table.to_csv("new.csv", index=False)
        result = run("predict", "fit.longmix", "new.csv", "--interval", "prediction", "--keep=note")
        assert not result.err
        found = pd.read_csv(io.StringIO(result.out))[: len(new)]
        np.testing.assert_allclose(found[expected.columns], expected)
        assert set(found.note) == {"'=1"}
    assert run("predict", "fit.longmix", "new.csv", "--output", "out.xlsx").out == ""
    rows = run("predict", "fit.longmix", "new.csv", "--json").record["predictions"]
    table = longmix.files.read("out.xlsx", longmix.files.Columns(["estimate"]))
    assert [row["estimate"] for row in rows] == pytest.approx(table.estimate.tolist())


def test_a_report(run, tmp_path):
    if not longmix.registry.exists("display", "report"):
        pytest.skip("the report is not installed")
    assert run("fit", "a.csv", FORMULA, "--report", "a.html").status == 0
    assert "arm[T.placebo]" in (tmp_path / "a.html").read_text()


def test_rank(run):
    installed("rank")
    from longmix_selection import rank_structures

    terms = {
        "independent": None,
        "ar": "ar1(time | id)",
        "ar(time | id, p=2)": "ar(time | id, p=2)",
    }
    options = "-c", "none", "-c", "ar=ar1(time | id)", "-c", "ar(time | id, p=2)", "--json"
    record = run("rank", "a.csv", "y ~ x + (1 | id)", *options, "--save", "best").record
    ranked = rank_structures("y ~ x + (1 | id)", DATA, terms)
    found = {row["name"]: row["bic"] for row in record["ranking"]}
    assert found == pytest.approx(ranked.ranking.bic.to_dict())
    assert (record["selected"], longmix.load("best").formula) == (ranked.selected, ranked.formula)


def test_check(run):
    installed("check")
    formula = "y ~ x + (1 | id)"
    fit = longmix.fit(formula, DATA)
    expected = fit.check_assumptions("autocorrelation", time=DATA.time)
    options = "--checks", "autocorrelation", "--json"
    result = run("check", "a.csv", formula, "--time", "time", "--strict", *options)
    found = [row["p_value"] for row in result.record["results"]]
    assert found == pytest.approx(expected.results.p_value.tolist())
    assert result.status == 3 * (len(expected.flagged) > 0)
    fit.save("saved")
    assert run("check", "saved").out == f"{fit.check_assumptions()}\n"


def test_mixture(run):
    installed("mixture")
    from longmix_mixture import growth_mixture

    formula, options = "y ~ time + (0 | id)", ["--starts", "3", "--distribution", "gaussian"]
    options += ["--classes", "1-2", "--json", "--save", "saved", "--output", "classes.csv"]
    record = run("mixture", "a.csv", formula, *options).record
    expected = growth_mixture(formula, DATA, [1, 2], starts=3, distribution="gaussian")
    assert [row["bic"] for row in record["comparison"]] == pytest.approx(expected.bic.tolist())
    assert pd.read_csv("classes.csv")["class"].tolist() == expected.best.assignments.tolist()
    means = pd.read_csv(io.StringIO(run("predict", "saved", "a.csv").out))
    np.testing.assert_allclose(means["class 1"], expected.best.predict(DATA)[1])


@pytest.mark.parametrize("wide", [False, True])
def test_rem(run, wide):
    installed("rem")
    from longmix_rem import rem

    data = DATA.assign(event=(DATA.time == DATA.time.min()).astype(int))
    formula, stratum = "event ~ x + y", {"stratum": "id"}
    if wide:
        data, formula, stratum = (
            DATA.set_axis(["a", "b", "d_x", "y_ev", "c"], axis=1),
            "~ x + y",
            {},
        )
        data["y_nv"] = data.y_ev.to_numpy()[::-1]
    data.to_csv("a.csv", index=False)
    options = [f"--{name}={value}" for name, value in stratum.items()]
    record = run("rem", "a.csv", formula, *options, "--backend=clogit", "--json", "--save=s").record
    expected = rem(formula, data, backend="clogit", **stratum)
    assert record["coef"] == pytest.approx(expected.coef.to_dict())
    assert data.columns[-1] in run("rem", "a.csv", f"{formula} + absent", *options).err
    scores = pd.read_csv(io.StringIO(run("predict", "s", "a.csv", "--kind", "score").out))
    np.testing.assert_allclose(scores.estimate, expected.predict(data, "score"))


def test_the_example_and_the_list_of_plugins(run):
    assert "ar1(year | firm)" in run("example").out
    assert "unstructured" in run("plugins").out
    assert not [own for own in run("plugins", "--json").record["plugins"] if own["error"]]


def test_every_help_has_examples_and_imports_no_scientific_library():
    names = ["fit", "predict", "plugins", *longmix.registry.names("command")]
    program = (
        "import sys; from longmix._cli import main; main(['--help'])\n"
        f"for name in {names}: main([name, '--help'])\n"
        "assert not {'numpy', 'pandas', 'pyarrow', 'pydantic'} & set(sys.modules)"
    )
    out = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert all(f"    longmix {name} " in out.stdout for name in names)


def test_a_long_stage_is_announced_on_standard_error(capsys, monkeypatch):
    from longmix.cli import stage

    monkeypatch.setattr("longmix.cli._output.QUIET_SECONDS", 0)
    with stage("Fitting"):
        while not (printed := capsys.readouterr()).err:
            time.sleep(0.01)
    assert printed == ("", "Fitting ...\n")


@pytest.mark.parametrize("option", ["--report", "--output", "--save"])
def test_ctrl_c_while_writing_leaves_the_old_file_and_no_other(run, tmp_path, monkeypatch, option):
    def interrupt(_):
        raise KeyboardInterrupt

    (old := tmp_path / ("b.html" if option == "--report" else "b.csv")).write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    result = run("fit", "a.csv", "y ~ x", option, old.name)
    assert (result.status, result.err, old.read_text()) == (130, "", "old")
    assert len(list(tmp_path.iterdir())) == 2


def test_ctrl_c_needs_no_python_while_a_file_is_read(run, monkeypatch):
    """A reader in another language may hold the interpreter for long."""
    inherited, handlers = signal.signal(signal.SIGINT, signal.default_int_handler), []

    def read(*_):
        handlers.append(signal.getsignal(signal.SIGINT))
        return DATA

    monkeypatch.setattr(longmix.files, "read", read)
    run("fit", "a.csv", "y ~ x")
    handlers.append(signal.signal(signal.SIGINT, inherited))
    assert handlers == [signal.SIG_DFL, signal.default_int_handler]
