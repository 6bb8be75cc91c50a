"""Names in each of the three widths of string, and one that is not valid Unicode."""

from harness import library, run

cases = library()


def café():
    Größe.測定()  # hot


class Größe:
    @staticmethod
    def 測定():
        𠀀𠀁()  # hot


def 𠀀𠀁():
    renamed()  # hot


def renamed():
    cases.checksum()  # hot


renamed.__code__ = renamed.__code__.replace(co_qualname="a;b\n\udc80")
run(café)  # hot
