"""Finding the commands, and handing them to typer."""

import dataclasses
import functools
import gc
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import re
import sys
import types
from collections.abc import Callable
from typing import Annotated, Any

import typer
import typer.core

import longmix
from longmix._cli import commands
from longmix.cli._output import killable
from longmix.errors import LongmixError

Command = Callable[..., None]
CORE: dict[str, Command] = {
    "fit": commands.fit,
    "predict": commands.predict,
    "plugins": commands.plugins,
    "example": commands.example,
}
_HELP = ["-h", "--help"]
_OPTION = re.compile(r"--([a-zA-Z][\w-]*)(?:=(.*))?", re.DOTALL)


@functools.cache
def _declared(kind: str) -> dict[str, set[str]]:
    """The modules of each plugin of one kind. The registry would import NumPy to tell."""
    found: dict[str, set[str]] = {}
    for point in importlib.metadata.entry_points(group="longmix"):
        if point.name.startswith(f"{kind}."):
            found.setdefault(point.name.partition(".")[2], set()).add(point.value)
    return dict(sorted(found.items()))


def _without_package(name: str) -> types.ModuleType:
    """A module, without running the __init__ of its package."""
    package, *inner = name.split(".")
    spec: Any = importlib.util.find_spec(package)
    for part in inner:
        places = spec.submodule_search_locations
        spec = importlib.machinery.PathFinder.find_spec(f"{spec.name}.{part}", places)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _plugin_command(name: str) -> Command:
    added: dict[tuple[str, str], Command] = {}

    def add(name: str, provider: Any, *, kind: str = "", interface: int = 1) -> None:
        if interface == 1:
            added[kind, name] = provider

    try:
        (module,) = _declared("command")[name]
        _without_package(module).longmix_register(registry=types.SimpleNamespace(add=add))
        return added["command", name]
    except Exception:
        return longmix.registry.get("command", name)  # which says what is wrong


class _Passing(typer.core.TyperCommand):
    """Gathers unknown options under --further, where the command takes them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {name: p for p in self.get_params(ctx) for name in (*p.opts, *p.secondary_opts)}
        left, passed = args[::-1], []
        while "--further" in own and left and left[-1] != "--":
            if not (match := _OPTION.fullmatch(word := left.pop())):
                passed.append(word)
            elif (dashed := f"--{match[1].replace('_', '-')}") in own:
                passed.append(dashed + word[match.end(1) :])
            else:
                name, value = match[1].replace("-", "_"), match[2]
                if value is None and name.startswith("no_"):
                    name, value = name.removeprefix("no_"), "False"
                elif value is None:
                    value = left.pop() if left and not _OPTION.fullmatch(left[-1]) else "True"
                passed += ["--further", f"{name}={value}"]
        return super().parse_args(ctx, passed + left[::-1])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if any(p.name == "family" for p in self.params):
            names = [f"--{name.replace('_', '-')}" for name in _declared("option")]
            names = [name for name in names if all(name not in p.opts for p in self.params)]
            formatter.write_paragraph()
            formatter.write_text(
                "Any other --name VALUE, --name or --no-name is passed to longmix.fit. "
                f"Installed plugins take: {', '.join(names) or 'none'}."
            )


def _import_libraries() -> None:
    """They make many objects and no garbage, so the collector is kept from scanning them."""
    if "pandas" not in sys.modules:
        gc.disable()
        with killable():  # an extension module would turn Ctrl-C into an ImportError
            importlib.import_module("longmix.results")
        gc.freeze()
        gc.enable()


def _with_groups(command: Command) -> Command:
    """The command with each dataclass among its parameters spread into options."""
    own = inspect.signature(command, eval_str=True).parameters
    groups = {
        name: (p.annotation, inspect.signature(p.annotation).parameters)
        for name, p in own.items()
        if isinstance(p.annotation, type) and dataclasses.is_dataclass(p.annotation)
    }
    spread = [p for name, p in own.items() if name not in groups]
    spread += [p for _, fields in groups.values() for p in fields.values()]

    def spread_out(**given: Any) -> None:
        for name, (cls, fields) in groups.items():
            given[name] = cls(**{field: given.pop(field) for field in fields})
        _import_libraries()
        command(**given)

    spread_out.__doc__ = inspect.cleandoc(command.__doc__ or "").replace(
        "\nExample", "\n\b\nExample"
    )
    spread_out.__annotations__ = {p.name: p.annotation for p in spread}
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])
    spread_out.__signature__ = signature  # type: ignore[attr-defined]
    return spread_out


def _version(asked: bool) -> None:
    if asked:
        sys.stdout.write(f"longmix {longmix.__version__}\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Mixed models for longitudinal and clustered data.

    \b
    Examples:
      longmix example
      longmix fit trial.csv "score ~ arm * week + (1 | id)"
      longmix fit --help
    """


def run(arguments: list[str]) -> int | None:
    root = _application(arguments[0])
    if len(arguments) > 2 or arguments[-1] not in _HELP:
        return root.main(arguments, "longmix", standalone_mode=False)
    # Parsing even these few words would have typer import its validators, which is slow.
    context = typer.Context(root, info_name="longmix", **root.context_settings)
    if command := root.commands.get(arguments[0]):
        context = typer.Context(command, context, arguments[0])
    print(context.get_help())
    return None


def _application(asked: str) -> Any:
    """With only the command that is asked for, or with all of them for the help."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        callback=_root,
        context_settings={"help_option_names": _HELP, "max_content_width": 100},
    )
    names = [asked] if asked in CORE else list(dict.fromkeys([*CORE, *_declared("command")]))
    if asked in names or (asked.isidentifier() and longmix.registry.known("command", asked)):
        names = [asked]
    for name in names:
        try:
            command = CORE.get(name) or _plugin_command(name)
        except LongmixError:
            if name == asked:
                raise
            app.command(name, help="Broken: run it to see why.")(lambda: None)
        else:
            app.command(name, cls=_Passing)(_with_groups(command))
    return typer.main.get_command(app)
