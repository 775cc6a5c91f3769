"""Reading files, and a command beside the library call that it stands for."""

import contextlib
import functools
import io
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import cases_rem
import pyreadstat

import longmix
from longmix import files
from longmix._cli import main  # noqa: PLC2701

FORMULA = "y ~ x + time + arm + (1 + time | id)"
SAMPLES = Path(__file__).parents[1] / "test_reading_files"
WANTED = files.Columns(["y", "x", "time", "arm", "id"], ids={"id"})


def write_ods(data, path):
    def row(values):
        cells = (
            f'<table:table-cell office:value-type="string"><text:p>{x}</text:p></table:table-cell>'
            if isinstance(x, str)
            else f'<table:table-cell office:value-type="float" office:value="{x}"/>'
            for x in values
        )
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    rows = "".join(map(row, [data.columns, *data.itertuples(index=False)]))
    with zipfile.ZipFile(SAMPLES / "trial.ods") as sample, zipfile.ZipFile(path, "w") as book:
        head = sample.read("content.xml").decode().partition("<office:body>")[0]
        body = f'<office:spreadsheet><table:table table:name="a">{rows}</table:table>'
        tail = "</office:spreadsheet></office:body></office:document-content>"
        book.writestr("content.xml", f"{head}<office:body>{body}{tail}", zipfile.ZIP_DEFLATED)
        for name in ("mimetype", "META-INF/manifest.xml"):
            book.writestr(name, sample.read(name))


def write_sas(data, path):
    """No Python library writes the format: this needs ReadStat's own program."""
    pyreadstat.write_sav(data, source := path.with_suffix(".sav"))
    subprocess.run(["readstat", "-f", source, path], check=True, capture_output=True)


WRITERS = {
    "a.csv": lambda data, path: data.to_csv(path, index=False),
    "semicolons.csv": lambda data, path: data.to_csv(path, index=False, sep=";", decimal=","),
    "a.xlsx": files.write,
    "a.parquet": files.write,
    "a.sav": pyreadstat.write_sav,
    "a.dta": pyreadstat.write_dta,
    "a.xpt": pyreadstat.write_xport,
    "a.por": lambda data, path: pyreadstat.write_por(data.rename(columns=str.upper), path),
    "a.ods": write_ods,
    "a.sas7bdat": write_sas,
}


@functools.cache
def folder():
    return tempfile.TemporaryDirectory()


def table(rows):
    data = longmix.simulate_panel(max(int(rows) // 10, 8), 10, intercept_sd=1, slope_sd=0.3, seed=1)
    arm = data.pop("treated").map({0: "placebo", 1: "drug"})
    return data.round(4).assign(arm=arm, id="P" + data["id"].astype(str))


def saved(name, rows):
    WRITERS[name](table(rows), path := Path(folder().name, f"{rows}-{name}"))
    return path


def reading(name, rows):
    return lambda scale: functools.partial(files.read, saved(name, rows * scale), WANTED)


def run(*words):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        assert main(list(map(str, words))) == 0


def command(rows, name="fit", *words):
    words = words or [FORMULA]
    return lambda scale: functools.partial(run, name, saved("a.csv", rows * scale), *words)


def predict(rows, scale):
    path, fit = saved("a.csv", rows * scale), Path(folder().name, f"{rows * scale}.longmix")
    run("fit", path, FORMULA, "--save", fit)
    return functools.partial(run, "predict", fit, path, "--interval", "prediction")


def events(strata, scale):
    data = cases_rem.choices(max(int(strata * scale), 30), 6)
    data.to_csv(path := Path(folder().name, "events.csv"), index=False)
    return functools.partial(run, "rem", path, cases_rem.LINEAR, "--backend", "clogit")


def process(scale):
    """With the interpreter's start and the imports. Only the wall clock sees these."""
    words = [Path(sys.executable).with_name("longmix"), "fit", saved("a.csv", 200 * scale), FORMULA]
    return lambda: subprocess.run(words, check=True, capture_output=True)


def library(scale):
    data = table(1e6 * scale)
    return lambda: str(longmix.fit(FORMULA, data).summary())


READERS = {
    "workbook": ("a.xlsx", 5e4),
    "opendocument": ("a.ods", 5e4),
    "spss": ("a.sav", 1e5),
    "spss_portable": ("a.por", 1e5),
    "stata": ("a.dta", 1e5),
    "sas_transport": ("a.xpt", 1e5),
    **({"sas": ("a.sas7bdat", 1e5)} if shutil.which("readstat") else {}),
}
RANK = "rank", FORMULA, "-c", "ar1(time | id)", "-c", "ar(time | id)"
MIXTURE = "mixture", "y ~ time + (1 | id)"
CASES = {
    "read_csv_small": reading("a.csv", 200),
    "read_csv_million": reading("a.csv", 1e6),
    "read_semicolons_small": reading("semicolons.csv", 200),
    "read_semicolons_million": reading("semicolons.csv", 1e6),
    "read_parquet_small": reading("a.parquet", 200),
    "read_parquet_million": reading("a.parquet", 1e6),
    **{f"read_{name}_small": reading(file, 200) for name, (file, _) in READERS.items()},
    **{f"read_{name}": reading(*large) for name, large in READERS.items()},
    "command_fit_small": command(200),
    "command_fit_million": command(1e6),
    "command_fit_million_as_library_call": library,
    "command_fit_in_a_new_process": process,
    "command_predict_small": functools.partial(predict, 200),
    "command_predict": functools.partial(predict, 1e5),
    "command_check_small": command(200, "check"),
    "command_check": command(1e5, "check"),
    "command_rank_small": command(200, *RANK),
    "command_rank": command(1e5, *RANK),
    "command_mixture_small": command(300, *MIXTURE),
    "command_mixture": command(5e3, *MIXTURE),
    "command_rem_small": functools.partial(events, 100),
    "command_rem": functools.partial(events, 20_000),
    "command_example": lambda scale: functools.partial(run, "example"),
    "command_plugins": lambda scale: functools.partial(run, "plugins"),
}
