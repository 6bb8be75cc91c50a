"""Two call chains with frames of different sizes, in turn, as fast as can be."""

from harness import run


def a1():
    return a2()


def a2():
    return min(map(a3, (1,)))


def a3(value):
    return next(a4(value))


def a4(value):
    yield value


def b1(x=1, y=2, z=3):
    return max(map(b2, (x + y + z,)))


def b2(value):
    return b3(value, value)


def b3(left, right):
    return left + right


def work():
    for _ in range(10_000):
        a1()
        b1()


run(work)
