"""No registered provider goes unchecked."""

import tomllib
from pathlib import Path

import pytest

import longmix

ROOT = Path(__file__).parents[1]
PLUGINS = {
    file.parent: tomllib.loads(file.read_text())["project"].get("entry-points", {})
    for file in sorted(ROOT.glob("plugins/*/pyproject.toml"))
}
TESTS = {
    folder: "".join(file.read_text() for file in folder.glob("tests/test_*.py"))
    for folder in PLUGINS
}
ENTRIES = [entry for entry in longmix.registry.installed() if entry.distribution == "longmix"]


def listed_by_its_plugin(entry):
    call = f'testing.providers("{entry.module.partition(".")[0]}")'
    return any(call in text for text in TESTS.values())


@pytest.mark.parametrize("folder", list(filter(PLUGINS.get, PLUGINS)), ids=lambda own: own.name)
def test_every_plugin_with_an_entry_point_runs_the_kit(folder):
    assert "testing.check(" in TESTS[folder]
    assert PLUGINS[folder]["longmix"].keys() <= {entry.key for entry in ENTRIES}


@pytest.mark.parametrize("key", [entry.key for entry in ENTRIES if not listed_by_its_plugin(entry)])
def test_a_provider_that_no_plugin_lists_conforms(key):
    longmix.testing.check(key)
