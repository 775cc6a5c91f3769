"""A table that says how it was made."""

import html
import textwrap
from collections.abc import Iterable
from typing import ClassVar

import pandas as pd

from longmix.errors import printable


class Noted(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that prints its `notes` below itself. What is derived from it is a plain one."""

    _metadata: ClassVar = ["notes"]

    def __init__(self, table: pd.DataFrame, notes: Iterable[str] = ()) -> None:
        super().__init__(table)
        self.notes = [note for note in notes if note]

    def __repr__(self) -> str:
        notes = [textwrap.fill(printable(note), 100) for note in self.notes]
        whole = self.to_string(max_rows=pd.get_option("display.max_rows"), float_format=_number)
        return "\n".join([whole, *[""] * bool(notes), *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f'{super()._repr_html_() or ""}<div class="tex2jax_ignore">{notes}</div>'


def _number(value: float) -> str:
    return f"{value:.5g}"
