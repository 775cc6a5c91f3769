"""The core imports no plugin, and a plugin only public names of what it declares."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLUGINS = sorted(file.parent for file in ROOT.glob("plugins/*/pyproject.toml"))


def imports(folder):
    for file in (folder / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_core_imports_no_plugin():
    assert not [name for name in imports(ROOT / "core") if name.startswith("longmix_")]


@pytest.mark.parametrize("folder", PLUGINS, ids=lambda folder: folder.name)
def test_a_plugin_imports_public_names_of_what_it_declares(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    extras = [item for own in project.get("optional-dependencies", {}).values() for item in own]
    declared = {re.match(r"[\w-]+", item)[0] for item in project["dependencies"] + extras}
    assert "longmix" in declared
    for name in imports(folder):
        package, *inner = name.split(".")
        if package.startswith("longmix") and not (folder / "src" / package).exists():
            assert package.replace("_", "-") in declared, name
            assert not any(part.startswith("_") for part in inner), name


@pytest.mark.parametrize("folder", PLUGINS, ids=lambda folder: folder.name)
def test_a_plugin_has_a_readme_and_tests(folder):
    assert (folder / "README.md").exists()
    assert list(folder.glob("tests/test_*.py"))
