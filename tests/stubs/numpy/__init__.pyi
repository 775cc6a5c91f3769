"""Stands in for NumPy's own stubs, whose overloads take mypy about ten minutes on this source."""

from typing import Any

def __getattr__(name: str) -> Any: ...
