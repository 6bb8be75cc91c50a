"""Code objects are made and freed at the same addresses. Each says in its name where it calls."""

from harness import library, run

cases = library()


def work():
    for number in range(10, 40):
        # Neighbours differ in only one of name, file and line.
        name, file, line = number // 9, number // 3 % 3, 2 + number % 3
        source = f"def made_{name}():" + "\n" * (line - 1) + " call()"
        scope = {"call": getattr(cases, f"brief_{name}_{file}_{line}")}
        exec(compile(source, f"<made_{file}>", "exec"), scope)
        scope.pop(f"made_{name}")()


run(work)
