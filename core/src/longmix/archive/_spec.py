"""A model's options, and its plugins by name: a file never says which module to import."""

from collections.abc import Mapping
from typing import Any

import attrs

from longmix import registry
from longmix.errors import LongmixError
from longmix.interfaces import KINDS
from longmix.spec import Model, Spec


def _kind_of(value: Any) -> str | None:
    return next((kind for kind, base in KINDS.items() if isinstance(value, base)), None)


def pack_plugin(plugin: Any, kind: str | None = None, name: str | None = None) -> dict[str, Any]:
    """Every option of a plugin instance, so that a later change of its defaults changes nothing.

    `kind` and `name` follow from its class, if that has one of the five interfaces.
    """
    kind = kind or str(_kind_of(plugin))
    fields = [field for field in attrs.fields(type(plugin)) if field.init]
    return {
        "plugin": f"{kind}.{name or registry.resolve(kind, plugin)[0]}",
        "options": {field.alias: _pack_option(getattr(plugin, field.name)) for field in fields},
    }


def unpack_plugin(packed: Mapping[str, Any]) -> Any:
    kind, _, name = packed["plugin"].partition(".")
    try:
        provider = registry.get(kind, name)
    except LongmixError as error:
        remedy = f" For a class of your own, first call longmix.registry.add('{name}', TheClass)."
        raise LongmixError(
            f"The file needs the plugin {kind}.{name}. {error}"
            + remedy * (not registry.exists(kind, name))
        ) from error
    options = {key: _unpack_option(value) for key, value in packed["options"].items()}
    return registry.create(provider, name, (), options)


def _pack_option(value: Any) -> Any:
    return pack_plugin(value) if _kind_of(value) else value


def _unpack_option(value: Any) -> Any:
    is_plugin = isinstance(value, dict) and value.keys() == {"plugin", "options"}
    return unpack_plugin(value) if is_plugin else value


def _structure_name(spec: Spec, name: str) -> str:
    """What a formula's name stands for: the registered name of its class, if that has one."""
    if name not in spec.structures:
        return name
    registered = registry.resolve("structure", spec.structures[name])[0]
    return registered if registry.exists("structure", registered) else name


def pack_spec(spec: Spec) -> dict[str, Any]:
    options = {key: _pack_option(value) for key, value in attrs.asdict(spec, recurse=False).items()}
    structures = {
        name: pack_plugin(own, name=_structure_name(spec, name))
        for name, own in spec.structures.items()
    }
    return options | {"structures": structures}


def unpack_spec(packed: Mapping[str, Any]) -> Spec:
    """Its formulas are text until `Model.of` vets them, as it does any other."""
    options = {key: _unpack_option(value) for key, value in packed.items()}
    options["structures"] = {name: unpack_plugin(own) for name, own in packed["structures"].items()}
    return Spec(**options)


def plugins_of(model: Model) -> list[str]:
    """The keys of the plugins that define a model, for `write(plugins=)`."""
    keys = [f"family.{model.family_name}"]
    keys += [f"structure.{_structure_name(model.spec, t.structure)}" for t in model.formula.serial]
    keys += [f"term.{call.function}" for call in model.formula.terms]
    keys += [f"option.{name}" for name in model.spec.options]
    keys += [f"predictor.{name}" for name in model.predictors if registry.exists("predictor", name)]
    if model.formula.response_call:
        keys.append(f"response.{model.formula.response_call.function}")
    if model.spec.penalty is not None:
        keys.append(f"penalty.{registry.resolve('penalty', model.spec.penalty)[0]}")
    return list(dict.fromkeys(keys))
