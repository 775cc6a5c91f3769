"""The HTML report."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix import LongmixError, registry
from longmix_report import describe, equation

MARKUP = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    ids, t = np.divmod(np.arange(60), 4)
    data = pd.DataFrame({"id": [f"<i>{n}漢" for n in ids], "t": t})
    data["arm"] = np.where(ids % 2, MARKUP, "{{ 7*7 }} & $x^$")
    data["<b>y"] = 2 - t + rng.normal(size=15)[ids] + rng.normal(size=60)
    data.loc[[1, 2], "<b>y"] = np.nan
    return longmix.fit("`<b>y` ~ t + arm + (1 | id)", data)


def test_the_page_is_complete_self_contained_and_keeps_users_text_as_text(fit, tmp_path):
    source = fit.report(tmp_path / "fit.html", title=MARKUP).read_text()
    page = Page(source)
    assert not page.tags & {"script", "i", "link", "iframe"}
    for text in (MARKUP, "{{ 7*7 }}", "Used 58", "lacking <b>y 2", "Unavailable", *describe(fit)):
        assert text in page.text
    assert all(f" {name} " in page.text for name in registry.names("diagnostic"))
    assert f"longmix {longmix.__version__}" in page.text
    images = [link.partition("base64,")[2] for link in page.links if not link.startswith("#")]
    assert len(images) == 7
    drawn = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    assert not any("script" in element.tag for svg in drawn for element in svg.iter())
    assert "{{ 7*7 }} & $x^$" in "".join(drawn[0].itertext())


def test_a_fit_without_its_rows_has_a_report_that_says_what_is_missing(fit, tmp_path):
    fit.save(tmp_path / "fit", data=False)
    bare = longmix.load(tmp_path / "fit")
    text = Page(bare.report()).text
    assert equation(bare) == equation(fit)
    for part in ("No check could be run", "Not drawn", "Dropped for missing values 2"):
        assert part in text


def test_checks_made_inside_the_fit_appear_once(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).exponential(size=(80, 2)), columns=["x", "y"])
    fit = longmix.fit("y ~ x", data, check_assumptions="normality")
    fit.save(tmp_path / "fit")
    for own in (fit, longmix.load(tmp_path / "fit")):
        text = Page(own.report(plots=False)).text
        assert text.count("skewed to the right") == 1
        assert "1 of 1 tests" in text


def test_the_equation_holds_the_estimates():
    data = pd.DataFrame({"x": [0, 0, 1, 1], "y": [1.0, 3, -1, 1]})
    mean, law = equation(longmix.fit("y ~ x", data))
    assert mean == "y = 2.000 \N{MINUS SIGN} 2.000 \N{MULTIPLICATION SIGN} x + ε"
    assert law == "ε ~ Normal(0, 1.414²)"


def test_no_other_file_is_replaced(fit, tmp_path):
    (table := tmp_path / "data.csv").write_text("x,y")
    with pytest.raises(LongmixError, match="is no HTML page"):
        fit.report(table)
    assert table.read_text() == "x,y"
    with pytest.raises(LongmixError, match="no folder"):
        fit.report(tmp_path / "absent" / "fit.html")
