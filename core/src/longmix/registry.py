"""Finding plugins, and choosing among them.

Entry points in the group `longmix` are named `kind.name`, so a lookup imports one plugin only.
The module they point to has a hook `longmix_register(registry)`.
"""

import ast
import contextlib
import contextvars
import functools
import importlib.metadata
import importlib.resources
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import pluggy

from longmix.errors import LongmixError, listing, suggestion
from longmix.interfaces import INTERFACE_VERSION, KINDS

hookimpl = pluggy.HookimplMarker("longmix")

# The core's own providers come through the same hook. They are always selected.
BUILT_IN = dict.fromkeys(
    ("family.gaussian", "approximation.exact", "df.satterthwaite"), "longmix._gaussian"
) | {"result.fit": "longmix.results._saving"}
# These kinds make no estimate: they save, load and check. No selection leaves them out.
ALWAYS = ("conformance.", "keep.", "result.")
UNDECLARED = 1  # the interface of a plugin that names none, in this and every later version


class Hooks:
    @pluggy.HookspecMarker("longmix")
    def longmix_register(self, registry: Registrar) -> None:
        """Call `registry.add` for each thing that the plugin brings."""


@attrs.define
class Registrar:
    """Collects what one plugin brings."""

    added: dict[str, Any] = attrs.field(factory=dict)
    assumed: int = UNDECLARED

    def add(
        self, name: str, provider: Any, *, kind: str | None = None, interface: int | None = None
    ) -> None:
        """Offer a provider. `kind` follows from its base class, if it has one of the five.

        `interface` is the version of the interfaces that it was written for.
        """
        if (written := self.assumed if interface is None else interface) != INTERFACE_VERSION:
            why = "declares no interface=, so it is taken to be" if interface is None else "was"
            raise LongmixError(
                f"'{name}' {why} written for plugin interface {written!r}, but this longmix has "
                f"interface {INTERFACE_VERSION}. Update whichever is older."
            )
        cls = provider if isinstance(provider, type) else type(provider)
        kind = kind or next((key for key, base in KINDS.items() if issubclass(cls, base)), None)
        if kind is None:
            raise LongmixError(f"'{name}' implements none of the five interfaces. Pass kind=.")
        self.added[f"{kind}.{name}"] = provider


@attrs.frozen
class Installed:
    """A plugin as its distribution declares it; nothing is imported to learn this."""

    kind: str
    name: str
    module: str
    distribution: str
    version: str

    @property
    def key(self) -> str:
        return f"{self.kind}.{self.name}"


_loaded: dict[str, Any] = {}
_added: dict[str, Any] = {}
_selection: contextvars.ContextVar[frozenset[str] | None] = contextvars.ContextVar(
    "longmix_selection", default=None
)


@functools.cache
def _declared() -> dict[str, list[Installed]]:
    """Each key's declarations. Equal ones, as of a bundled and a separate copy, count once."""
    found: dict[str, dict[str, Installed]] = {}
    points = [
        (key, module, importlib.metadata.distribution("longmix"))
        for key, module in BUILT_IN.items()
    ]
    points += [
        (p.name, p.value, p.dist)
        for p in importlib.metadata.entry_points(group="longmix")
        if p.dist
    ]
    described = {id(dist): dist for _, _, dist in points}
    metadata = {key: dist.metadata for key, dist in described.items()}
    for key, module, dist in points:
        kind, _, name = key.partition(".")
        entry = Installed(
            kind, name, module, metadata[id(dist)]["Name"], metadata[id(dist)]["Version"]
        )
        copies = found.setdefault(key, {})
        if module not in copies or entry.distribution != "longmix":  # the separate copy is imported
            copies[module] = entry
    return {key: list(copies.values()) for key, copies in found.items()}


def _selected(key: str) -> bool:
    selection = _selection.get()
    return selection is None or key in selection or key in BUILT_IN or key.startswith(ALWAYS)


def installed(*, everything: bool = False) -> list[Installed]:
    """Every selected plugin, by kind and name; with `everything`, the others too."""
    entries = [entry for copies in _declared().values() for entry in copies]
    for key, provider in _added.copy().items():  # another thread may be adding one
        kind, _, name = key.partition(".")
        entries.append(Installed(kind, name, provider.__module__, "(added at run time)", ""))
    entries = [entry for entry in entries if everything or _selected(entry.key)]
    return sorted(entries, key=lambda entry: (entry.kind, entry.name))


def names(kind: str) -> list[str]:
    """The names of the selected plugins of one kind."""
    return list(dict.fromkeys(entry.name for entry in installed() if entry.kind == kind))


def add(name: str, provider: Any, *, kind: str | None = None) -> None:
    """Register a provider for this process, without packaging it. It replaces an earlier one."""
    registrar = Registrar(assumed=INTERFACE_VERSION)
    registrar.add(name, provider, kind=kind)
    if taken := registrar.added.keys() & _declared().keys():
        raise LongmixError(f"{listing(taken)} is the name of an installed plugin. Choose another.")
    _added.update(registrar.added)


def remove(kind: str, name: str) -> None:
    """Undo `add`."""
    del _added[f"{kind}.{name}"]


@contextlib.contextmanager
def only(*plugins: str) -> Iterator[None]:
    """Use only these plugins (`"ar1"` or `"structure.ar1"`) within a block, in this thread.

    Each brings the services of its own module, as a penalty needs the argument `penalty=`. A block
    within another can only narrow its selection.
    """
    entries = installed()
    known = [text for entry in entries for text in (entry.key, entry.name)]
    for name in plugins:
        if name not in known:
            raise LongmixError(
                f"No plugin named '{name}' is available to select.{suggestion(str(name), known)} "
                "The command `longmix plugins` lists those installed."
            )
    chosen = [entry for entry in entries if entry.key in plugins or entry.name in plugins]
    modules, kinds = {entry.module for entry in chosen}, {*KINDS, *(e.kind for e in chosen)}
    chosen += [entry for entry in entries if entry.module in modules and entry.kind not in kinds]
    token = _selection.set(frozenset(entry.key for entry in chosen))
    try:
        yield
    finally:
        _selection.reset(token)


@attrs.frozen
class Selection:
    """The plugins in force, those added at run time included, to hand to a worker."""

    selected: frozenset[str] | None = attrs.field(factory=_selection.get)
    added: Mapping[str, Any] = attrs.field(factory=_added.copy)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Use them within a block, in this thread or process."""
        _added.update(self.added)
        token = _selection.set(self.selected)
        try:
            yield
        finally:
            _selection.reset(token)


def _load(key: str) -> dict[str, Any]:
    """All that the hook behind an entry point adds."""
    if key in BUILT_IN:
        module = BUILT_IN[key]
    else:
        first, *others = _declared()[key]
        if others:
            sources = listing(
                f"{entry.distribution} ({entry.module})" for entry in (first, *others)
            )
            raise LongmixError(
                f"Different plugins are named {key}: {sources}. Uninstall all but one."
            )
        module = first.module
    manager = pluggy.PluginManager("longmix")
    registrar = Registrar(assumed=INTERFACE_VERSION if key in BUILT_IN else UNDECLARED)
    manager.add_hookspecs(Hooks)
    try:
        manager.register(importlib.metadata.EntryPoint(key, module, "longmix").load())
        manager.hook.longmix_register(registry=registrar)
        if key not in registrar.added:
            raise LookupError(f"its longmix_register hook does not add {key}")
    except Exception as error:
        raise LongmixError(
            f"The plugin {key} ({module}) failed to load: {type(error).__name__}: {error}\n"
            "Reinstall or remove it; other plugins are not affected."
        ) from error
    return registrar.added


def offered(kind: str, name: str) -> list[tuple[str, str]]:
    """The kind and name of all that a provider's hook adds, with or without an entry point."""
    keys = [key] if (key := f"{kind}.{name}") in _added else _load(key)
    return [own.partition(".")[::2] for own in keys]


@functools.cache
def _catalogue() -> dict[str, str]:
    """The folder of each of longmix's own plugins, installed or not."""
    file = importlib.resources.files("longmix").joinpath("_catalogue.json")
    return json.loads(file.read_text())


def _missing(kind: str, name: str) -> LongmixError:
    if folder := _catalogue().get(f"{kind}.{name}"):
        return LongmixError(
            f"The {kind} '{name}' is not installed. In the longmix checkout, run: pip install "
            f"./{folder}"
        )
    available = names(kind)
    return LongmixError(
        f"No {kind} named '{name}' is installed.{suggestion(name, available)} "
        f"Available: {listing(available, 30) or 'none'}. "
        f"Others come as plugins, with the entry point '{kind}.{name}'."
    )


def exists(kind: str, name: str) -> bool:
    """Whether such a plugin is installed or added, selected or not."""
    return f"{kind}.{name}" in _added or f"{kind}.{name}" in _declared()


def known(kind: str, name: str) -> bool:
    """Whether such a plugin exists, or is one of longmix's own that could be installed."""
    return exists(kind, name) or f"{kind}.{name}" in _catalogue()


def get(kind: str, name: str) -> Any:
    """The provider registered under a name, imported on first use."""
    key = f"{kind}.{name}"
    if key not in BUILT_IN and not exists(kind, name):
        raise _missing(kind, name)
    if not _selected(key):
        raise LongmixError(
            f"The {kind} '{name}' is installed but not among the selected plugins "
            f"({listing(sorted(_selection.get() or ()), 30) or 'none'}). Add it to the selection."
        )
    if key in _added:
        return _added[key]
    # Of threads that load it at once, the first to finish counts. A lock would not survive a fork.
    return _loaded[key] if key in _loaded else _loaded.setdefault(key, _load(key)[key])


def create(
    provider: Any, name: str, args: Iterable[Any] = (), options: Mapping[str, Any] | None = None
) -> Any:
    """An instance of a plugin class with the user's options; an instance gets them applied."""
    cls, options = provider if isinstance(provider, type) else type(provider), options or {}
    fields = [field.alias for field in attrs.fields(cls) if field.init]
    for option in options:
        if option not in fields:
            raise LongmixError(
                f"{name} has no option '{option}'.{suggestion(option, fields)} "
                f"Its own options: {listing(fields, 30) or 'none'}."
            )
    try:
        if provider is cls:
            return cls(*args, **options)
        return attrs.evolve(provider, **dict(zip(fields, args, strict=False)), **options)
    except (TypeError, ValueError) as error:
        raise LongmixError(
            f"The options of {name} are not valid: {error.args[0]}. Change them."
        ) from error


def _name_of(kind: str, cls: type) -> str:
    """Under which a class is registered, whether or not it has been asked for by name yet."""
    package, prefix = cls.__module__.partition(".")[0], f"{kind}."
    for key, copies in _declared().items():
        own = key.startswith(prefix) and copies[0].module.partition(".")[0] == package
        if own and key not in _loaded:
            with contextlib.suppress(LongmixError):  # it fails where it is named
                _loaded.setdefault(key, _load(key)[key])
    keys = (key for key, own in (_loaded | _added).items() if own is cls and key.startswith(prefix))
    return next(keys, cls.__name__).removeprefix(prefix)


def resolve(kind: str, given: Any, base: type | None = None) -> tuple[str, Any]:
    """A name and an instance, from a name, a call with literal arguments, or an instance.

    `base` is the interface of a kind that a plugin declares.
    """
    base = base or KINDS[kind]
    if isinstance(given, base):
        return _name_of(kind, type(given)), given
    if not isinstance(given, str):
        raise LongmixError(
            f"{kind}={given!r} is neither a name nor a {base.__name__}. Pass one of those."
        )
    name, args, options = read_call(kind, given)
    return name, create(get(kind, name), name, args, options)


def read_call(argument: str, given: str) -> tuple[str, list[Any], dict[str, Any]]:
    """The name, and any literal arguments and options, in text such as "cv(10, seed=1)"."""
    name, bracket, _ = given.partition("(")
    name, args, options = name.strip(), [], {}
    if bracket:
        try:
            call = ast.parse(given.strip(), mode="eval").body
            if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
                raise ValueError(given)
            args = [ast.literal_eval(argument) for argument in call.args]
            options = {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
            raise LongmixError(
                f"{argument}={given!r} cannot be read. Write a name, or a call with literal "
                "arguments."
            ) from error
    return name, args, options
