"""Reading a caller's table, for plugins that take data of their own."""

from longmix._tables import Column, Table, by_label, column_names, missing_column, read_table

__all__ = ["Column", "Table", "by_label", "column_names", "missing_column", "read_table"]
