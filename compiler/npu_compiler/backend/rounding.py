"""Integer division that rounds up."""


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return divide_up(count, multiple) * multiple
