"""A frozen record behaves as a frozen dataclass does."""

from dataclasses import FrozenInstanceError, field, replace

import pytest

from kbuild.core.records import frozen


@frozen
class Point:
    x: int
    note: str = field(default="", compare=False)


@frozen
class Other:
    x: int


def test_records_compare_hash_and_print_by_their_fields():
    assert {Point(1, "a"), Point(1, "b"), replace(Point(1), x=2)} == {Point(1), Point(2)}
    assert Point(1) != Other(1)
    assert repr(Point(1, "a")) == "Point(x=1, note='a')"
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2
