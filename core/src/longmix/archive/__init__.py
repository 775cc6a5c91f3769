"""Saved results: a zip file of JSON and NumPy arrays, never a pickle.

A result class saves itself with `write(path, "its_kind", content)`, and registers a function of an
`Archive` under the entry point `result.its_kind`. `longmix.load` then calls that function.
Content is any nesting of lists, tuples and dicts over numbers, text, arrays and pandas objects;
the `pack_` functions turn longmix's own objects into such content.
"""

from longmix.archive._design import has_rows, pack_design, self_contained, unpack_design
from longmix.archive._file import FORMAT, MAX_BYTES, Archive, load, read, replacing, versions, write
from longmix.archive._matrix import pack_matrix, pack_table, unpack_matrix, unpack_table
from longmix.archive._spec import pack_plugin, pack_spec, plugins_of, unpack_plugin, unpack_spec
from longmix.archive._values import storable
from longmix.archive._withheld import WITHHELD

__all__ = [
    "FORMAT",
    "MAX_BYTES",
    "WITHHELD",
    "Archive",
    "has_rows",
    "load",
    "pack_design",
    "pack_matrix",
    "pack_plugin",
    "pack_spec",
    "pack_table",
    "plugins_of",
    "read",
    "replacing",
    "self_contained",
    "storable",
    "unpack_design",
    "unpack_matrix",
    "unpack_plugin",
    "unpack_spec",
    "unpack_table",
    "versions",
    "write",
]
