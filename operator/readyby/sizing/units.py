"""Units of memory, and the rounding that sizing does everywhere."""

MIB = 2**20
GIB = 2**30


def divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return divide_up(value, multiple) * multiple


def in_gib(size_bytes: float) -> str:
    size = size_bytes / GIB
    return f"{size:,.{0 if abs(size) >= 100 else 1 if abs(size) >= 10 else 2}f} GiB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
