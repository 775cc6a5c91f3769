"""Build hooks for the full distribution (this folder) and the lean one (core/).

Both compile csrc/. The full one also takes in every plugin, reading packages, entry points and
outside dependencies from plugins/*/pyproject.toml, so that each is declared once.
"""

import json
import os
import shutil
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).resolve().parent
PACKAGE = ROOT / "core" / "src" / "longmix"
BUNDLE = "longmix_bundled"


def read_project(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def plugin_projects() -> dict[Path, dict[str, Any]]:
    files = sorted(ROOT.glob("plugins/*/pyproject.toml"))
    return {file.parent: read_project(file.parent) for file in files}


def entry_points(plugin: dict[str, Any]) -> dict[str, str]:
    return plugin.get("entry-points", {}).get("longmix", {})


def compile_kernels(folder: Path) -> Path:
    """Compile csrc/ into the extension module longmix._native, with $CC and $CFLAGS honoured."""
    from cffi import FFI

    source = ROOT / "csrc"
    # csrc/<plugin>/<plugin>.h declares the kernels that one plugin owns.
    owned = [file for file in sorted(source.glob("*/*.h")) if file.stem == file.parent.name]
    headers = [file.relative_to(source).as_posix() for file in (source / "longmix.h", *owned)]
    ffi = FFI()
    for header in headers:
        lines = (source / header).read_text().splitlines()
        ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
    windows = sys.platform == "win32"
    unix = ["-std=gnu11", "-O3", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-Wno-psabi"]
    # Objects are written beside their sources, so build from a copy.
    shutil.copytree(source, folder, dirs_exist_ok=True)
    ffi.set_source(
        "_native",
        "".join(f'#include "{header}"\n' for header in headers),
        sources=sorted(str(file.relative_to(source)) for file in source.rglob("*.c")),
        include_dirs=["."],
        libraries=[] if windows else ["m", "pthread"],
        extra_compile_args=(["/std:c11", "/O2"] if windows else unix)
        + os.environ.get("CFLAGS", "").split(),
        define_macros=[("Py_LIMITED_API", "0x030F0000")],
    )
    return Path(ffi.compile(str(folder), target="_native.pyd" if windows else "_native.abi3.so"))


class Metadata(MetadataHookInterface):
    """The full distribution is the core's metadata plus the plugins'."""

    def update(self, metadata: dict[str, Any]) -> None:
        core, plugins = read_project(ROOT / "core"), plugin_projects().values()
        outside = {
            requirement
            for plugin in plugins
            for requirement in plugin["dependencies"]
            if not requirement.startswith("longmix")
        }
        metadata["version"] = core["version"].removesuffix("+core")
        metadata["dependencies"] = [*core["dependencies"], *sorted(outside)]
        extras: dict[str, set[str]] = {}
        for plugin in plugins:
            for extra, requirements in plugin.get("optional-dependencies", {}).items():
                extras.setdefault(extra, set()).update(requirements)
        metadata["optional-dependencies"] = {name: sorted(own) for name, own in extras.items()}
        metadata["scripts"] = core["scripts"]
        metadata["entry-points"] = {
            "longmix": {
                name: module for plugin in plugins for name, module in entry_points(plugin).items()
            }
        }


class Build(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="longmix-"))
        plugins = plugin_projects()
        # Lets a missing plugin be reported with the folder to install it from.
        catalogue = self.scratch / "_catalogue.json"
        folders = {
            name: f"plugins/{folder.name}"
            for folder, plugin in plugins.items()
            for name in entry_points(plugin)
        }
        catalogue.write_text(json.dumps(folders))
        generated = [compile_kernels(self.scratch / "csrc"), catalogue]
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"cp315-abi3-{platform}")

        bundled = [folder / "src" for folder in plugins] if self.config["bundle"] else []
        path_file = self.scratch / f"{BUNDLE}.pth"
        if version == "editable":
            for file in generated:
                (PACKAGE / file.name).unlink(missing_ok=True)  # a running process keeps its copy
                shutil.copy(file, PACKAGE)
            path_file.write_text("".join(f"{folder}\n" for folder in bundled))
            build_data["force_include_editable"][str(path_file)] = path_file.name
            return

        include = build_data["force_include"]
        include.update({str(file): f"longmix/{file.name}" for file in generated})
        # In a folder of their own, last on the path, the bundled copies survive the
        # installation and removal of the same plugin.
        include.update({str(folder): BUNDLE for folder in bundled})
        if bundled:
            path_file.write_text(f"{BUNDLE}\n")
            include[str(path_file)] = path_file.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch)
