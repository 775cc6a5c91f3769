"""From a plugin, or its name, to the checks of its kind."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from longmix import archive, registry
from longmix.errors import LongmixError, LongmixWarning, quoted
from longmix.interfaces import KINDS
from longmix.solver import single_threaded_blas
from longmix.terms import Term
from longmix.testing import (
    _approximation,
    _diagnostic,
    _family,
    _penalty,
    _services,
    _structure,
    _term,
)
from longmix.testing._kit import Kit, Problems, registered

KITS = {
    "structure": Kit(KINDS["structure"], _structure.problems),
    "family": Kit(KINDS["family"], _family.problems),
    "approximation": Kit(KINDS["approximation"], _approximation.problems),
    "penalty": Kit(KINDS["penalty"], _penalty.problems),
    "diagnostic": Kit(KINDS["diagnostic"], _diagnostic.problems),
    "term": Kit(Term, _term.problems),
}


def check(plugin: Any, *, seed: int = 0, **example: Any) -> None:
    """Raise an AssertionError that says what to mend, unless the plugin is sound.

    Args:
        plugin: an instance, or an entry point's name such as "structure.ar1", which is checked
            with its default options.
        seed: of the parameters and data that are drawn.
        example: for a plugin that the kit's own data do not suit. A family takes a typical
            `response`. An approximation or a diagnostic takes `formula`, `data` and any other
            arguments of `longmix.fit`. A formula term takes the number of its `columns`.
    """
    __tracebackhide__ = True
    label = plugin if isinstance(plugin, str) else repr(plugin)
    problems = _named(plugin, seed, example) if isinstance(plugin, str) else None
    problems = problems or _instance(plugin, *_kit_of(plugin), seed, example)
    try:
        quiet = warnings.catch_warnings(action="ignore", category=LongmixWarning)
        with quiet, single_threaded_blas():
            problem = next(problems, None)
    except Exception as error:
        raise AssertionError(f"{label} raised {type(error).__name__}: {error}") from error
    finally:
        problems.close()  # type: ignore[attr-defined]
    if problem is not None:
        raise AssertionError(f"{label}: {problem}.")


def providers(package: str) -> list[str]:
    """The entry points of an installed package, such as "longmix_serial_ou", for `check`."""
    keys = [
        entry.key
        for entry in registry.installed()
        if package in (entry.module, entry.module.partition(".")[0])
    ]
    if not keys:
        raise LongmixError(
            f"No entry point leads to the module '{package}'. Declare them under "
            "[project.entry-points.longmix], and install the package again."
        )
    return keys


def _kits() -> Iterator[tuple[str, Kit]]:
    yield from KITS.items()
    for kind in registry.names("conformance"):
        yield kind, registry.get("conformance", kind)


def _kit_of(plugin: Any) -> tuple[str, Kit]:
    if isinstance(plugin, type):
        raise LongmixError(f"check takes an instance. Write check({plugin.__name__}()).")
    for kind, kit in _kits():
        if isinstance(plugin, kit.interface):
            return kind, kit
    interfaces = quoted((kit.interface.__name__ for _, kit in _kits()), 20)
    raise LongmixError(f"{plugin!r} implements none of {interfaces}. Pass an instance of one.")


def _named(key: str, seed: int, example: dict[str, Any]) -> Problems:
    kind, dot, name = key.partition(".")
    if not dot:
        yield "this is no entry point. Give its kind and its name, as in 'structure.ar1'"
    provider = registry.get(kind, name)
    if missing := [own for own in registry.offered(kind, name) if not registry.exists(*own)]:
        yield (
            f"its hook also adds {quoted(map('.'.join, missing))}, which no entry point declares. "
            "Add them to pyproject.toml, and install the package again"
        )
    if kind not in KITS and not registry.exists("conformance", kind):
        yield from _services.problems(kind, provider)
        return
    kit = KITS.get(kind) or registry.get("conformance", kind)
    plugin = registry.create(provider, name)
    if not isinstance(plugin, kit.interface):
        yield f"it is no {kit.interface.__name__}. Subclass that, or name another kind"
    yield from _instance(plugin, kind, kit, seed, example)


def _instance(plugin: Any, kind: str, kit: Kit, seed: int, example: dict[str, Any]) -> Problems:
    cls = type(plugin)
    hints = inspect.get_annotations(cls)
    fields = [name for name, hint in hints.items() if "ClassVar" not in str(hint)]
    if not attrs.has(cls) or (fields and "__attrs_attrs__" not in vars(cls)):
        yield f"{fields} are no options. Decorate the class with @attrs.frozen"
    rebuilt = attrs.evolve(plugin)
    for field in attrs.fields(cls):
        if repr(getattr(rebuilt, field.name)) != repr(getattr(plugin, field.name)):
            yield f"a copy, or a file, loses `{field.name}`. Make it a field that __init__ takes"
    with registered(kind, plugin) as name:
        for option, value in archive.pack_plugin(plugin, kind, name)["options"].items():
            if not archive.storable(value):
                yield f"its option '{option}' cannot be saved. Use numbers, text or arrays"
        yield from kit.problems(plugin, np.random.default_rng(seed), **example)
