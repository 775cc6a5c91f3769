"""Each file is compared with the table that it was written from."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from longmix import LongmixError, files
from longmix.files import Columns, Options

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "id": np.repeat([f"P{i}" for i in range(8)], 4),
        "day": pd.Timestamp("2024-01-03") + pd.to_timedelta(np.tile([0, 9, 18, 45], 8), "D"),
        "arm": np.tile(["placebo", "drüg, 5 mg"], 16),
        "n": np.arange(32),
        "y": (2000 * RNG.normal(size=32)).round(2),
    }
)
DATA.loc[4, "y"] = np.nan
WANTED = Columns(list(DATA), ids={"id"}, dates={"day"})
CLEAN = DATA.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)


def written(data=DATA, **options):
    return data.to_csv(index=False, lineterminator="\n", **options)


def spelt(function, **options):
    return written(DATA.assign(y=DATA.y.map(function, na_action="ignore")), **options)


@pytest.fixture
def read(tmp_path):
    def read(content, wanted=WANTED, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return files.read(tmp_path / name, wanted, Options(**options))

    return read


def assert_clean(table):
    pd.testing.assert_frame_equal(
        table.reset_index(drop=True), DATA, check_dtype=False, check_exact=True
    )


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": written(sep="\t").replace("\n", "\r\n").encode("utf-16"),
    "cp1252": written(sep=";", decimal=",").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed once": CLEAN.replace("ü", "u\u0308", 1),
    "bars": written(sep="|"),
    "spaces": written(sep=" ", na_rep="NA"),
    "padded": written(sep=";").replace(";", " ; "),
    "space before quotes": written(sep=";", quoting=1).replace(";", ", "),
    "title": 'sep=,\n"Trial 7,\nwave 2"\n\n' + CLEAN + ",,,,\n \n\n",
    "fence": f"```csv\n{CLEAN}```\n",
    "footnote": CLEAN + "\nSource: the registry\n",
    "header in capitals": f"{HEADER.upper()}\n{BODY}",
    "joined": CLEAN.replace("P4", f"{HEADER}\nP4", 1),
    "closing delimiters": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "row names": DATA.rename(str).to_csv(index_label=False, quoting=2, sep="\t"),
    "NA": written(na_rep="NA"),
    "dot": written(na_rep="."),
    "dash": written(na_rep="-"),
    "thousands": spelt("{:,.2f}".format),
    "thousands points": spelt(lambda y: f"{y:_.2f}".replace(".", ",").replace("_", "."), sep=";"),
    "minus sign": spelt(lambda y: str(y).replace("-", "\u2212")),
    "brackets": spelt(lambda y: f"({-y})" if y < 0 else y),
    **{
        own: written(date_format=own)
        for own in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d %b %Y", "%d%b%Y", "%B %d, %Y")
    },
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_table(read, content):
    assert_clean(read(content))


def test_rows_are_numbered_as_in_the_file(read):
    assert read("title\n\nx,y\n1,2\n \n\n3,4\n", Columns(["x"])).index.tolist() == [4, 7]


def test_a_compressed_file(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), name="a.csv.gz"))


@pytest.mark.parametrize(
    ("content", "cause", "answer"),
    [
        (f"{HEADER}\n,,,count,mg\n{BODY}", "Row 2 .* units.*--skip-rows 2", {"skip_rows": [2]}),
        (CLEAN + "Total,,,496,12.5\n", "Row 34 .* summary", {"skip_rows": [34]}),
        (CLEAN.replace(",4,\n", ",4\n"), "Row 6 .* 4 fields.*--all-rows", {"all_rows": True}),
        (CLEAN + "P9,2024-01-03,a,1,2,5\n", "Row 34 .* 6 fields", {"skip_rows": [34]}),
        (written(date_format="%y/%m/%d"), "--date-format", {"date_format": "%y/%m/%d"}),
    ],
    ids=["units", "total", "short", "long", "dates"],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, cause, answer):
    with pytest.raises(LongmixError, match=cause):
        read(content)
    assert_clean(read(content, **answer))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN.replace("arm", "y"), "no column 'arm'"),
        (CLEAN.replace("\n", ",y\n"), "several columns named 'y'"),
        (CLEAN.replace("placebo", "Placebo", 1), "look like one.*--labels arm"),
        (CLEAN.replace("P3", "P3.", 1), "look like one"),
        (CLEAN.replace("2024-01-21", "2024-21-01", 1), "'2024-21-01' in 'day' is not a date"),
        (CLEAN.replace("2024-01-21", "2024-01-21T10:00Z", 1), "with a zone"),
        (CLEAN.replace("P3", "1.23457E+15"), "rounded"),
        (
            written(DATA.assign(z="a")[:1]) + 'P1,2024-01-03,a,1,2,"b\n' * 1 + "P2,,a,1,2,c\n",
            "quote",
        ),
        (CLEAN.encode("utf-16-le"), "--encoding"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_a_faulty_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(LongmixError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;z\n1,234;1\n2,500;2\n", {}, None),
        ("x;z\n1.234;1\n2.500;2\n", {}, None),
        ("x;z\n1,234;1\n2,500;2\n", {"decimal": "."}, [1234, 2500]),
        ("x;z\n1,234;0,5\n2,500;2\n", {}, [1.234, 2.5]),
        ("x;z\n1.234;0,5\n2.500;2\n", {}, [1234, 2500]),
        ("x;z\n1.234;0.5\n2.500;2\n", {}, [1.234, 2.5]),
        ("x\tz\n1.234\t1\n2.500\t2\n", {}, [1.234, 2.5]),
        ("x;z\n1.5;1\n2,5;2\n", {}, None),
        ("x;z\n1.234;0.5\n2,5;2\n", {}, None),
    ],
)
def test_decimal_marks_are_never_guessed(read, content, options, expected):
    if expected is None:
        with pytest.raises(LongmixError, match="decimal"):
            read(content, Columns(["x"]), **options)
    else:
        assert read(content, Columns(["x"]), **options).x.tolist() == expected


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=9), st.sampled_from(".,"))
def test_numbers_come_back_to_the_last_bit(tmp_path_factory, values, mark):
    path = tmp_path_factory.mktemp("numbers") / "a.csv"
    pd.DataFrame({"x": values, "z": 0.5}).to_csv(path, sep=";", decimal=mark)
    assert files.read(path, Columns(["x"])).x.tolist() == values


def test_ids_stay_apart(read):
    ids = ["007", "7", "1.1", "1.10", "12345678901234567890", "12345678901234567891"]
    for pair in zip(ids[::2], ids[1::2], strict=True):
        assert tuple(read("\n".join(["id", *pair]), Columns(["id"], ids={"id"})).id) == pair
    assert read("x\n007\n7", Columns(["x"], factors={"x"})).x.tolist() == ["007", "7"]
    assert read("x\n007\n8", Columns(["x"])).x.tolist() == [7, 8]
    with pytest.raises(LongmixError, match="--numbers x or --labels x"):
        read("x\n007\n7", Columns(["x"]))


def test_a_new_label_that_looks_like_a_fitted_one_is_refused(read):
    wanted = Columns(["id"], known={"id": pd.Index(["P1", "P2"])})
    with pytest.raises(LongmixError, match="looks like 'P1'"):
        read("id\np1", wanted)
    assert read("id\np1", wanted, labels=["id"]).id.tolist() == ["p1"]
    numbered = Columns(["id"], known={"id": pd.Index([7, 8])})
    assert read("id\n7\n8.0\n007", numbered).id.tolist() == [7, 8, "007"]


def test_missing_values_can_be_declared(read):
    table = read("x,g\n-99.0,NA\n2,EU", Columns(["x", "g"]), missing=["-99"], not_missing=["NA"])
    assert (table.x.isna().tolist(), table.g.tolist()) == ([True, False], ["NA", "EU"])


def test_limits_keep_their_signs(read):
    table = read("y;z\n<0,5;1\n12,25;1\n>1000;1\n50-100;1", Columns(["y"], verbatim={"y"}))
    assert table.y.tolist() == ["<0.5", "12.25", ">1000", "50-100"]


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="xlsxwriter") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def test_a_workbook_gives_the_sheet_that_has_the_columns(read):
    table = read(workbook(notes=pd.DataFrame({"id": ["who"]}), data=DATA), name="a.XLSX")
    assert_clean(table)
    assert table.index[0] == 4
    twice = workbook(first=DATA[:9], second=DATA)
    with pytest.raises(LongmixError, match=r"'first', 'second'.*--sheet"):
        read(twice, name="a.xlsx")
    assert_clean(read(twice, name="a.xlsx", sheet="second"))


def test_a_cell_merged_downwards_fills_its_rows(read, tmp_path):
    DATA.set_index(["id", "n"]).to_excel(tmp_path / "m.xlsx", engine="xlsxwriter")
    assert_clean(files.read(tmp_path / "m.xlsx", WANTED))


def test_a_workbook_with_numbers_stored_as_text(read):
    content = workbook(data=pd.DataFrame({"x": [1.234, "2,5", 3], "id": ["007", 7, 7]}))
    table = read(content, Columns(["x", "id"], ids={"id"}), "a.xlsx")
    assert table.to_dict("list") == {"x": [1.234, 2.5, 3], "id": ["007", "7", "7"]}


@pytest.mark.parametrize("suffix", ["parquet", "sav", "dta", "xpt"])
def test_files_with_types(tmp_path, suffix):
    writers = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta}
    writers |= {"xpt": pyreadstat.write_xport, "parquet": pd.DataFrame.to_parquet}
    writers[suffix](DATA, str(tmp_path / f"a.{suffix}"))
    assert_clean(files.read(tmp_path / f"a.{suffix}", WANTED))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta", "xpt", "sas7bdat", "csv.gz"])
def test_a_damaged_or_absent_file(read, tmp_path, suffix):
    with pytest.raises(LongmixError, match="cannot be read"):
        read(CLEAN, name=f"a.{suffix}")
    with pytest.raises(LongmixError, match="No such file"):
        files.read(tmp_path / f"b.{suffix}", WANTED)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_keep_their_order(tmp_path, suffix):
    data = pd.DataFrame({"visit": np.tile([4, 1, 2], 10), "age": [99, *range(20, 49)]})
    labels = {"visit": {1: "pre", 2: "mid", 3: "late", 4: "end"}, "age": {99: "refused"}}
    path = tmp_path / f"a.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(data, str(path), variable_value_labels=labels)
    with pytest.raises(LongmixError, match=r"99 \('refused'\).*--missing 99"):
        files.read(path, Columns(["visit", "age"]))
    table = files.read(path, Columns(["visit", "age"]), Options(missing=["99"]))
    assert table.visit.dtype == pd.CategoricalDtype(["pre", "mid", "late", "end"], ordered=True)
    assert table.visit.tolist()[:3] == ["end", "pre", "mid"]
    assert table.age.tolist() == [pd.NA, *range(20, 49)]
    assert files.read(path, Columns(["visit"]), Options(numbers=["visit"])).visit.iloc[0] == 4


def test_written_text_cannot_become_a_formula(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", " =1", "\t=1", "{=1}", "a;=1", "-5", "é"]
    table = pd.DataFrame({"=name": pd.Categorical(texts), "x": -1.5})
    files.write(table, tmp_path / "a.csv")
    back = pd.read_csv(tmp_path / "a.csv")
    assert back["'=name"].tolist() == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (back.x == -1.5).all()
    files.write(table, tmp_path / "a.xlsx")  # a formula would read back as its value
    rows = (
        CalamineWorkbook.from_path(tmp_path / "a.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[0] for row in rows] == ["=name", *texts]


@pytest.mark.parametrize("suffix", ["ods", "xlsm", "xls", "por", "zsav", "sas7bdat"])
def test_a_file_that_another_program_wrote(suffix):
    """DATA, saved by LibreOffice 7.4 with merged ids, formulas and an error cell; by PSPP 1.6 with
    value labels and a code for missing; and by haven 2.5.5.
    """
    table = files.read(Path(__file__).with_name("test_reading_files") / f"trial.{suffix}", WANTED)
    assert_clean(table.assign(arm=table["arm"].astype(str).str.replace("drug", "drüg")))
    assert table["day"].dtype.kind == "M"


def test_letters_that_a_portable_file_has_lost_are_refused(read):
    content = (Path(__file__).with_name("test_reading_files") / "trial.por").read_bytes()
    with pytest.raises(LongmixError, match=r"'id' has letters.*\.sav"):
        read(content.replace(b"4/P2", b"4/\xfc2"), name="a.por")


def test_durations_of_over_a_day_as_opendocument_has_them(read):
    table = read("t,y\n10:30:00,1\nPT26H30M00S,2\n", Columns(["t"], times={"t"}))
    assert table["t"].dt.total_seconds().tolist() == [10.5 * 3600, 26.5 * 3600]


def test_a_file_of_several_blocks(read, monkeypatch):
    monkeypatch.setattr("longmix.files._delimited.BLOCK", 200)
    assert_clean(read(CLEAN))
    with pytest.raises(LongmixError, match=r"Row 33 .* 6 fields"):
        read(CLEAN.rstrip() + ",7\n")
    with pytest.raises(LongmixError, match="quote in row 2"):
        read(f'{HEADER}\n"' + BODY.replace('"drüg, 5 mg"', "drug"))


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    (target := tmp_path / "a.csv").touch(0o600)
    (link := tmp_path / "b.csv").symlink_to(target)
    files.write(DATA, link)
    assert_clean(files.read(target, WANTED))
    assert target.stat().st_mode & 0o777 == 0o600
