"""Parses, groups, joins and sorts with pandas."""

import io

import numpy
import pandas
from harness import run

random = numpy.random.default_rng(1)
text = pandas.DataFrame({"key": random.integers(500, size=20_000), "value": random.random(20_000)})
text = text.to_csv(index=False)


def analyse():
    table = pandas.read_csv(io.StringIO(text))
    means = table.groupby("key").agg(["mean", "std"])["value"].reset_index()
    table.merge(means, on="key").sort_values("value").rolling(50).median()


run(analyse, 1.5)
