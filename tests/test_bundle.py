"""The example bundle, without pip. `tox -e bundle` installs it."""

import shutil
import tomllib

from installation import pages, simulated

BUNDLE = pages.ROOT / "examples" / "lab-bundle"


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def test_it_leaves_no_package_of_ours_to_be_looked_up_by_name():
    ours = [item for item in project(BUNDLE)["dependencies"] if item.startswith("longmix")]
    folders = dict(item.split(" @ {root:parent:parent:uri}/") for item in ours)
    assert folders["longmix"] == "core"
    for name, folder in folders.items():
        own = project(pages.ROOT / folder)
        assert own["name"] == name
        assert {item for item in own["dependencies"] if item.startswith("longmix")} <= set(folders)


def test_it_passes_its_tests(tmp_path):
    simulated.install(BUNDLE, BUNDLE / "src", site := tmp_path / "site")
    shutil.copytree(BUNDLE / "tests", tmp_path / "tests")
    assert "2 passed" in simulated.python("-m", "pytest", "-q", "tests", cwd=tmp_path, site=site)
