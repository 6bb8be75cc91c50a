"""Most of OpenBLAS's kernels are assembly with neither unwind tables nor a frame pointer."""

import numpy
from harness import run

matrix = numpy.ones((700, 700))
product = numpy.ones((700, 700))


def work():
    numpy.matmul(matrix, matrix, out=product)  # hot


run(work)  # hot
