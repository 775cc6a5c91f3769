"""Lazy imports and deferred annotations hold wherever users or workers meet them."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): file
    for source in (ROOT / "core/src", *ROOT.glob("plugins/*/src"))
    for file in sorted(source.rglob("*.py"))
}


def functions_in(node):
    kinds = ast.FunctionDef | ast.Lambda
    return [own for own in ast.walk(node) if own is not node and isinstance(own, kinds)]


def test_no_closure_reads_a_lazy_import():
    """joblib sends a closure with its globals, and cannot pickle one that is still unresolved."""
    found = set()
    for name, file in FILES.items():
        tree = ast.parse(file.read_text())
        imports = [node for node in tree.body if getattr(node, "is_lazy", False)]
        lazy = {(a.asname or a.name).split(".")[0] for node in imports for a in node.names}
        closures = [inner for outer in functions_in(tree) for inner in functions_in(outer)]
        code = [own for f in closures for own in (f.body if isinstance(f.body, list) else [f.body])]
        read = {own.id for part in code for own in ast.walk(part) if isinstance(own, ast.Name)}
        found |= {f"{name}: {own}" for own in lazy & read}
    assert not found


@pytest.mark.parametrize("package", sorted({name.split(".")[0] for name in FILES}))
def test_every_signature_can_be_read(package):
    """As help() and editors do; an annotation such as pd.Series[float] must stay text."""
    functions = []
    for name in (name for name in FILES if name.split(".")[0] == package):
        members = vars(importlib.import_module(name)).values()
        own = [m for m in members if getattr(m, "__module__", None) == name]
        methods = [m for cls in own if inspect.isclass(cls) for m in vars(cls).values()]
        functions += filter(inspect.isfunction, own + methods)
    assert [inspect.signature(function) for function in functions]
