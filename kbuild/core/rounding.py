"""Whole multiples, for layouts and for what hardware hands out in granules."""


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
