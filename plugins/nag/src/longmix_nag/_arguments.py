"""NAG's arguments, checked, as a formula and a table."""

from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longmix import LongmixError
from longmix.errors import listing
from longmix.parameters import Floats

Integers = NDArray[np.int64]
MAX_FIXED = 5_000
MAX_RANDOM = 10**8


class NagValueError(LongmixError):
    """`errno` is 1 or 2 for an argument, 3 for too few rows, and 4 for no convergence."""

    def __init__(self, errno: int, message: str) -> None:
        super().__init__(errno, message)
        self.errno = errno

    def __str__(self) -> str:
        return f"(errno {self.errno}) {self.args[1]}"


def require(holds: Any, errno: int, message: str) -> None:
    if not holds:
        raise NagValueError(errno, message)


def numbers(name: str, value: Any, ndim: int) -> Floats:
    wanted = ("a number", "a list of numbers", "a table of numbers, one observation a row")[ndim]
    try:
        array = np.array(() if value is None and ndim == 1 else value, float)
    except (TypeError, ValueError) as error:
        raise NagValueError(1, f"{name} is not valid. Give {wanted}.") from error
    require(array.ndim == ndim, 1, f"{name} has the shape {array.shape}. Give {wanted}.")
    return array


def whole(name: str, value: Any, ndim: int = 0) -> Any:
    array = numbers(name, value, ndim)
    valid = ((array == np.rint(array)) & (np.abs(array) < 2**53)).all()
    require(valid, 1, f"{name} = {value!r:.80}. Give whole numbers.")
    return array.astype(np.int64).tolist()


def within(name: str, values: Any, low: int, high: int, errno: int) -> None:
    valid = all(low <= value <= high for value in np.atleast_1d(values))
    require(valid, errno, f"{name} = {values}. Give values from {low} to {high}.")


@attrs.frozen(eq=False)
class Variable:
    """One random variable: a term of the formula."""

    term: str
    component: int
    width: int
    """Its effects for each subject."""
    places: Integers
    """For each row, the place in `b`'s random part of the effect that it has."""
    loadings: Floats


@attrs.frozen(eq=False)
class Problem:
    """On the rows of positive weight. Columns are numbered from 1, as in the arguments."""

    table: pd.DataFrame
    fixed: dict[str, str]
    """Each column's name in the table, and in words."""
    random: list[Variable]
    subjects: int
    components: int

    @property
    def formula(self) -> str:
        return " + ".join(["y ~ 0", *self.fixed, *(variable.term for variable in self.random)])

    @property
    def nrf(self) -> int:
        return self.subjects * sum(variable.width for variable in self.random)


def read(dat: Any, levels: Any, fvid: Any, rvid: Any, vpr: Any, **scalars: Any) -> Problem:
    dat = numbers("dat", dat, 2)
    lists = {"levels": levels, "fvid": fvid, "rvid": rvid, "vpr": vpr}
    levels, fvid, rvid, vpr = (whole(name, value, 1) for name, value in lists.items())
    names = "yvid", "cwid", "svid", "fint", "rint", "nvpr"
    yvid, cwid, svid, fint, rint, nvpr = (whole(name, scalars[name]) for name in names)
    (n, ncol), nrv, rint = dat.shape, len(rvid), rint if svid else 0

    require(n >= 2, 1, f"dat has {n} rows. Give at least 2.")
    require(len(levels) == ncol, 1, f"levels has {len(levels)} entries. Give one for each column.")
    within("yvid", yvid, 1, ncol, 1)
    for name, value, high in (("cwid", cwid, ncol), ("svid", svid, ncol), ("fint", fint, 1)):
        within(name, value, 0, high, 1)
    within("rint", rint, 0, 1, 1)
    for name, own in (("fvid", fvid), ("rvid", rvid)):
        require(len(own) < ncol, 1, f"{name} has {len(own)} entries. Give fewer than {ncol}.")
    require(nrv + rint, 1, "There is no random effect. Give rvid, or svid and rint = 1.")
    if nrv:
        within("nvpr", nvpr, 1, nrv, 1)
        require(len(vpr) == nrv, 1, f"vpr has {len(vpr)} entries. Give one for each of rvid's.")
    weights = dat[:, cwid - 1] if cwid else np.ones(n)
    faulty = np.flatnonzero(~((weights >= 0) & (weights < np.inf))) + 1
    require(
        not len(faulty),
        1,
        f"The weight is negative or not finite in rows {listing(faulty[:9])}. Correct it.",
    )
    rows = np.flatnonzero(weights)
    require(len(rows) > 1, 1, "Fewer than 2 rows have a weight above 0. Give more.")

    require(min(levels) >= 1, 2, f"levels = {levels}. Give 1 for a numeric column, or more.")
    within("fvid", fvid, 1, ncol, 2)
    within("rvid", rvid, 1, ncol, 2)
    within("vpr", vpr[:nrv], 1, nvpr, 2)
    unused = sorted(set(range(1, nvpr + 1 if nrv else 1)) - set(vpr))
    require(not unused, 2, f"No entry of vpr is {listing(unused)}. Use each, or lower nvpr.")

    def column(number: int, coded: bool = True) -> Floats:
        values, count = dat[rows, number - 1], levels[number - 1]
        valid, wanted = np.isfinite(values), "finite numbers"
        if coded and (count > 1 or number == svid):
            valid = (values >= 1) & (values <= count) & (values == np.rint(values))
            wanted = f"the codes 1 to {count}, as levels says"
        faulty = listing((rows[~valid] + 1)[:9])
        require(
            valid.all(), 2, f"Column {number} of dat is invalid in rows {faulty}. Give {wanted}."
        )
        return values

    nff = fint + sum(max(levels[number - 1] - 1, 1) for number in fvid)
    subjects = levels[svid - 1] if svid else 1
    each = rint + sum(levels[number - 1] for number in rvid)
    require(
        nff <= MAX_FIXED and subjects * each <= MAX_RANDOM,
        1,
        f"levels gives {nff:,} fixed and {subjects * each:,} random effects; the limits are "
        f"{MAX_FIXED:,} and {MAX_RANDOM:,}. Number each factor's levels 1, 2, 3, ...",
    )
    ones = np.ones(len(rows))
    table: dict[str, Any] = {"y": column(yvid, coded=False), "weight": weights[rows], "one": ones}
    fixed = {"one": "the intercept"} if fint else {}
    for at, number in enumerate(fvid):
        values, count = column(number), levels[number - 1]
        for level in range(2, count + 1) if count > 1 else (0,):
            table[name := f"x{at}_{level}"] = (values == level) * ones if level else values
            fixed[name] = f"level {level} of " * bool(level) + f"column {number}"

    table["subject"] = subject = (column(svid) if svid else ones).astype(np.int64)
    first, random = (subject - 1) * each, []
    if rint:
        random.append(Variable("(1 | subject, variance='0')", 0, 1, first, ones))
    for at, number in enumerate(rvid):
        values, count = column(number), levels[number - 1]
        places, component = first + sum(own.width for own in random), vpr[at] - 1 + rint
        if count > 1:
            table[f"z{at}"] = places = places + values.astype(np.int64) - 1
            term, values = f"1 | z{at}", ones
        else:
            require(values.any(), 2, f"Column {number} of dat is all 0. Remove it from rvid.")
            table[f"z{at}"], term = values, f"0 + z{at} | subject"
        random.append(
            Variable(f"({term}, variance='{component}')", component, count, places, values)
        )
    return Problem(pd.DataFrame(table), fixed, random, subjects, rint + nvpr * bool(nrv))
