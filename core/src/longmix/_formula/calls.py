"""Which Python a formula may hold. formulaic runs it, so it is checked before formulaic sees it."""

import ast
import re

import attrs
import numpy as np

from longmix import registry
from longmix.errors import LongmixError, listing, suggestion

ELEMENTWISE = [
    "abs",
    "absolute",
    "arccos",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cbrt",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "hypot",
    "isin",
    "log",
    "log10",
    "log1p",
    "log2",
    "logical_and",
    "logical_not",
    "logical_or",
    "maximum",
    "minimum",
    "mod",
    "power",
    "reciprocal",
    "round",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "where",
]
SUMMARIES = ("mean", "median", "std", "var", "min", "max", "sum")
BASES = ("bs", "cr", "cc", "poly")
CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
FUNCTIONS = (
    *("I", "C", "scale", "center", "standardize", "nonlinear", *BASES),
    *("log", "log10", "log2", "exp", "sqrt", "abs"),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{name}" for name in CONTRASTS),
    *(f"np.{name}" for name in (*ELEMENTWISE, *SUMMARIES)),
)
CONSTANTS = ("np.pi", "np.e", "np.inf", "np.nan")
METHODS = ("isin", "between", "abs", "clip", "round")
IN_R = {
    **dict.fromkeys(("factor", "as.factor", "ordered"), "Write C(x) for a factor"),
    "relevel": "Pass reference={'x': 'level'} to fit",
    "ifelse": "Write np.where(condition, yes, no)",
    "pmax": "Write np.maximum(a, b)",
    "pmin": "Write np.minimum(a, b)",
    "ns": "Write x + nonlinear(x, knots=4) for a natural spline",
    "cbind": "Write binomial(successes, totals): the second is successes plus failures",
    "offset": "Add it to the main formula with +, as in y ~ x + offset(-z)",
}
"""What to write for the calls that users of R bring."""
MAX_COUNT = 1_000  # of an exponent, or of the columns that a basis asks for
MAX_NODES = 2_000
_OPERATORS = (
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.FloorDiv,
    ast.Mod,
    ast.Pow,
    ast.BitAnd,
    ast.BitOr,
)


@attrs.define
class Expression:
    """One Python fragment of a formula, and what reading it revealed."""

    text: str
    variables: list[str] = attrs.field(factory=list)
    summarizes: bool = False
    """Whether a row's value depends on the other rows in a way that nothing remembers."""
    columns: float = 1
    """About how many a basis in it gives."""
    sums: list[tuple[str, ...]] = attrs.field(factory=list)
    """For each + or - that may act on True and False alone, the columns that must be so for it."""
    refusals: list[str] = attrs.field(factory=list)
    """Why no new model may have it."""
    _aliases: dict[str, str] = attrs.field(factory=dict)

    @classmethod
    def vet(cls, text: str) -> Expression:
        expression = cls(text)
        source = re.sub(r"""`([^`]*)`|"[^"]*"|'[^']*'""", expression._alias, text)
        try:
            tree = ast.parse(source.strip(), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reserved = "rename a column that is called like a word of Python, such as class"
            remedy = f"Check its brackets, commas and names, and {reserved}"
            raise expression._refusal(
                "cannot be read", IN_R.get(text.partition("(")[0], remedy)
            ) from error
        if sum(1 for _ in ast.walk(tree)) > MAX_NODES:
            raise expression._refusal(
                f"has over {MAX_NODES:,} parts", "Compute it as a column of the table"
            )
        try:
            expression._visit(tree.body)
        except RecursionError:
            raise expression._refusal(
                "is too long", "Compute it as a column of the table"
            ) from None
        return expression

    def _alias(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        alias = f"_quoted_{len(self._aliases)}"
        self._aliases[alias] = match[1]
        return f" {alias} "

    def _refusal(self, cause: str, remedy: str) -> LongmixError:
        return LongmixError(f"The term {self.text[:200]} {cause}. {remedy}.")

    def _visit(self, node: ast.expr) -> None:
        match node:
            case ast.Constant() | ast.Attribute() if _is_literal(node):
                pass
            case ast.Name(id=name):
                self.variables.append(self._aliases.get(name, name))
            case ast.BinOp(op=ast.BitXor()):
                raise self._refusal("uses ^, which is not a power here", "Write I(x**2)")
            case ast.BinOp(left, operator, right) if isinstance(operator, _OPERATORS):
                self._arithmetic(left, operator, right)
            case ast.UnaryOp(ast.USub(), operand):
                self._visit(operand)
                self._note_sum(operand)
            case ast.UnaryOp(ast.UAdd() | ast.Invert(), operand):
                self._visit(operand)
            case ast.Compare(
                left,
                [ast.Eq() | ast.NotEq() | ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()],
                [right],
            ):
                self._visit(left)
                self._visit(right)
            case ast.List() | ast.Tuple() | ast.Dict() if _is_literal(node):
                pass
            case ast.Call():
                self._call(node)
            case _:
                raise self._refusal(
                    f"holds `{ast.unparse(node)[:80]}`, which a formula may not",
                    "Use arithmetic, comparisons joined by & and |, and the allowed functions, "
                    "or compute a column of the table",
                )

    def _note_sum(self, *operands: ast.expr) -> None:
        if (names := _logical(*operands)) is not None:
            self.sums.append(tuple(self._aliases.get(name, name) for name in names))

    def _arithmetic(self, left: ast.expr, operator: ast.operator, right: ast.expr) -> None:
        # Python's own integers, text and lists grow without bound under ** and *.
        for side in (left, right):
            if any(
                isinstance(part, ast.List | ast.Tuple | ast.Dict) or _is_text(part)
                for part in _operands(side)
            ):
                raise self._refusal("does arithmetic on text or a list", "Use numbers and columns")
            self._visit(side)
        if isinstance(operator, ast.Add | ast.Sub):
            self._note_sum(left, right)
        if isinstance(operator, ast.Pow):
            nested = any(
                isinstance(part, ast.Pow) for side in (left, right) for part in ast.walk(side)
            )
            exponents = [part.value for part in ast.walk(right) if isinstance(part, ast.Constant)]
            size = 1.0
            for exponent in exponents:
                size *= max(1, min(abs(exponent), 1e9)) if isinstance(exponent, int | float) else 1
            has_column = any(
                isinstance(part, ast.Name) and part.id not in (*FUNCTIONS, "np")
                for side in (left, right)
                for part in _operands(side)
            )
            if not has_column and (nested or size > MAX_COUNT or not _is_plain(right)):
                raise self._refusal(
                    "has a power that may be huge", "Write the number itself, such as 1e6"
                )

    def _call(self, node: ast.Call) -> None:
        name, arguments = (
            ast.unparse(node.func),
            [*node.args, *(item.value for item in node.keywords)],
        )
        method = node.func.attr if isinstance(node.func, ast.Attribute) else None
        if name not in FUNCTIONS:
            if name in IN_R and not registry.known("term", name):
                raise self._refusal(f"calls {name}(), which a formula may not here", IN_R[name])
            if registry.known("term", name):
                raise self._refusal(
                    f"uses {name}() where it cannot stand",
                    "Add it to the main formula with +, and give it by= for an interaction",
                )
            if (
                not isinstance(node.func, ast.Attribute)
                or method not in (*METHODS, *SUMMARIES)
                or name.startswith("np.")
            ):
                raise self._refusal(
                    f"calls {name}(), which a formula may not",
                    f"{suggestion(name, FUNCTIONS).strip()} Allowed: "
                    f"{listing(FUNCTIONS[:15], 15)} and NumPy's "
                    "elementwise functions; compute anything else as a column of the table".strip(),
                )
            arguments.append(node.func.value)
        if any(
            item.arg is None or item.arg == "out" or item.arg.startswith("_")
            for item in node.keywords
        ):
            raise self._refusal("has an argument that a formula may not", "Remove it")
        if len(node.args) > (most := _inputs(name)):  # NumPy would write its result into the next
            base = "; for a base, use np.log2, np.log10 or a division" * name.endswith("log")
            fault = f"gives {name}() too many arguments"
            self.refusals.append(str(self._refusal(fault, f"Give it {most:g}{base}")))
        self.summarizes |= method in SUMMARIES and not name.startswith("contr.")
        if name in BASES:
            counts = [
                *node.args[1:],
                *(item.value for item in node.keywords if item.arg in ("df", "degree")),
            ]
            given = [count.value for count in counts if isinstance(count, ast.Constant)]
            self.columns = max([1, *(n for n in given if isinstance(n, int | float))])
            if not all(_is_literal(count) for count in counts) or self.columns > MAX_COUNT:
                raise self._refusal(
                    "asks for too many columns",
                    f"Give df and degree as numbers up to {MAX_COUNT:,}",
                )
        for argument in arguments:
            if name != "C" or ast.unparse(argument) not in FUNCTIONS:
                self._visit(argument)


def _inputs(name: str) -> float:
    """How many arguments a function may take by position."""
    own = name.removeprefix("np.")
    if own in ELEMENTWISE:
        counts = {"clip": 3, "where": 3, "isin": 2, "round": 2}
        return counts.get(own) or getattr(np, own).nin
    return 1 if own in SUMMARIES else np.inf


def _logical(*nodes: ast.expr) -> list[str] | None:
    """The columns that must hold True and False for all these to do so; None if they never do."""
    names: list[str] = []
    for node in nodes:
        match node:
            case ast.Name(id=name):
                own: list[str] | None = [name]
            case ast.Compare() | ast.Call(ast.Attribute(attr="isin" | "between")):
                own = []
            case ast.Call(ast.Attribute(attr="logical_and" | "logical_or" | "logical_not")):
                own = []
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() | ast.Mult(), right):
                own = _logical(left, right)
            case ast.UnaryOp(ast.Invert(), inner) | ast.Call(ast.Name(id="I"), [inner]):
                own = _logical(inner)
            case _:
                own = None
        if own is None:
            return None
        names += own
    return names


def _operands(node: ast.expr) -> list[ast.expr]:
    """What an operand may evaluate to unchanged, looking through arithmetic and I()."""
    match node:
        case ast.BinOp(left, _, right):
            return [*_operands(left), *_operands(right)]
        case ast.UnaryOp(_, operand):
            return _operands(operand)
        case ast.Call(ast.Name(id="I"), arguments, keywords):
            inner = [*arguments, *(item.value for item in keywords)]
            return [part for argument in inner for part in _operands(argument)]
        case ast.Call(_, [first, *_]) if not _is_literal(first):
            return _operands(first)
    return [node]


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)


def _is_plain(node: ast.expr) -> bool:
    return all(isinstance(part, ast.Constant) for part in _operands(node))


def _is_literal(node: ast.expr | None) -> bool:
    match node:
        case ast.Constant():
            return True
        case ast.Attribute():
            return ast.unparse(node) in CONSTANTS
        case ast.UnaryOp(ast.USub(), operand):
            return _is_literal(operand)
        case ast.List(items) | ast.Tuple(items):
            return all(map(_is_literal, items))
        case ast.Dict(keys, values):
            return all(map(_is_literal, [*keys, *values]))
    return False
