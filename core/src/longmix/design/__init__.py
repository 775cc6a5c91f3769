"""What a model learned from its table: matrices, groupings and times, replayable on new rows."""

from longmix._tables import distinct
from longmix.design._build import Design, RandomBlock, SerialBlock, build
from longmix.design._groups import Grouping, cross, value_per_level
from longmix.design._matrix import Matrix
from longmix.design._rank import Basis
from longmix.design._terms import TermBlock
from longmix.design._times import Clock, Times

__all__ = [
    "Basis",
    "Clock",
    "Design",
    "Grouping",
    "Matrix",
    "RandomBlock",
    "SerialBlock",
    "TermBlock",
    "Times",
    "build",
    "cross",
    "distinct",
    "value_per_level",
]
