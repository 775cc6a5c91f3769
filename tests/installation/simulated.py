"""An installation without pip, for the default tests."""

import os
import shutil
import subprocess
import sys
import tomllib


def install(project, sources, site):
    """Lay a pure Python package out as pip would."""
    settings = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    name, version = settings["name"], settings["version"]
    shutil.copytree(sources, site, dirs_exist_ok=True)
    (info := site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    points = (f"{key} = {module}" for key, module in settings["entry-points"]["longmix"].items())
    (info / "entry_points.txt").write_text("\n".join(["[longmix]", *points]))


def python(*arguments, cwd, site=""):
    variables = os.environ | {"PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout
