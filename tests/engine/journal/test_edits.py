"""Edits between two runs of a script, each run in a process of its own."""

import json
import textwrap

import pytest

from tests.scripts import run_script, write_script

HELPERS = """
    import os

    OFFSET = int(os.environ.get("OFFSET", 0))

    def inner(x):
        return x + 1 + OFFSET

    def outer(x):
        return inner(x)

    def unused():
        return "unused"
"""
LATE = "from deeper import FACTOR\ndef scale(x):\n    return FACTOR * x\n"
SCRIPT = """
    import dataclasses, enum, functools, json
    from pathlib import Path
    import numpy as np
    import helpers, mtc
    from helpers import outer

    TABLE = np.array([1, 2, 3])
    WORDS = {"alpha", "beta", "gamma", "delta"}
    HERE = Path(__file__).parent

    class Colour(enum.Enum):
        RED = 1

    Colour.RED.wavelength = 700

    @dataclasses.dataclass
    class Point:
        x: int

        def norm(self):
            return abs(self.x)

    @functools.cache
    def cached(x):
        return x + 100

    def closing(captured):
        return lambda: captured

    def with_default(default=5):
        try:
            return [default for word in "ab" if word in {"a", "b", "c"}]
        except ValueError:
            return None

    def importing():
        import late
        return late.scale(2)

    kernel = mtc.kernel(
        Path("kernel.cu"), block=1, out={"y": lambda: SIZE}, flags=["-DFLAG=1"]
    ) if (SIZE := 2) else None
    same = mtc.task(lambda value: value)
    calls = {
        "imported": lambda: mtc.task(lambda: outer(1))(),
        "attribute": lambda: mtc.task(lambda: helpers.inner(1))(),
        "late": mtc.task(importing),
        "array": mtc.task(lambda: int(TABLE.sum()) + HERE.exists()),
        "set": lambda: mtc.task(lambda more: sorted(WORDS | more))(frozenset("sets")),
        "class": lambda: mtc.task(lambda point: point.norm())(Point(-3)),
        "instance": lambda: same(same((Point(4), Colour.RED))),
        "cache": mtc.task(lambda: CACHED(1)),
        "closure": mtc.task(closing("captured")),
        "default": mtc.task(with_default),
        "kernel": kernel,
    }
    CACHED = functools.update_wrapper(functools.partial(cached.__wrapped__), cached.__wrapped__)
    ran = []
    with mtc.Engine(gpus=0, cpus=1, journal="run.journal") as engine:
        for name, call in calls.items():
            before = engine.report().restored
            result = call().result()
            ran += [name] * (engine.report().restored == before)
            if name == "instance":
                assert result == (Point(4), Colour.RED)
    print(json.dumps(ran))
"""
FILES = {
    "script.py": SCRIPT,
    "helpers.py": HELPERS,
    "late.py": LATE,
    "deeper.py": "FACTOR = 2\n",
    "kernel.cu": '#include "value.h"\n__global__ void fill(int* y) { *y = VALUE + FLAG; }\n',
    "value.h": "#define VALUE 1\n",
}


@pytest.fixture
def rerun(folder):
    """Applies edits to the project, runs it, and gives the names of the calls that executed."""
    files, seeds = {name: textwrap.dedent(text) for name, text in FILES.items()}, iter(range(99))

    def rerun(*edits, **environment):
        for name, old, new in edits:
            assert old in files[name]
            files[name] = files[name].replace(old, new)
        for name, text in files.items():
            write_script(folder, text, name)
        environment |= {"PYTHONHASHSEED": str(next(seeds)), "PYTHONDONTWRITEBYTECODE": "1"}
        return json.loads(run_script(folder, files["script.py"], **environment)[0])

    assert len(rerun()) == 11
    return rerun


def test_comments_docstrings_and_unused_code_change_nothing(rerun):
    edits = [
        ("script.py", "TABLE = ", "# A comment moves every line.\n\nTABLE = "),
        ("script.py", "    try:\n", '    """A docstring."""\n    try:  # More.\n\n'),
        ("script.py", "    x: int\n", '    """A docstring."""\n    x: int\n'),
        ("helpers.py", "    return x + 1", "    # A comment.\n    return x + 1"),
        ("helpers.py", '"unused"', '"edited"'),
        ("late.py", "from deeper", '"""A docstring."""\n# A comment.\nfrom deeper'),
    ]
    assert rerun(*edits) == []


def test_each_edit_reaches_the_calls_that_it_affects(rerun):
    edits = [
        ("helpers.py", "x + 1", "x + 2"),
        ("script.py", "[1, 2, 3]", "[1, 2, 4]"),
        ("script.py", "abs(self.x)", "-self.x"),
        ("script.py", '"captured"', '"other"'),
        ("value.h", "1", "2"),
    ]
    changed = ["imported", "attribute", "array", "class", "instance", "closure", "kernel"]
    assert rerun(*edits) == changed
    edits = [
        ("deeper.py", "2", "3"),
        ("script.py", '"gamma"', '"omega"'),
        ("script.py", "x + 100", "x + 101"),
        ("script.py", "default=5", "default=6"),
        ("script.py", "-DFLAG=1", "-DFLAG=2"),
    ]
    assert rerun(*edits) == ["late", "set", "cache", "default", "kernel"]
    assert rerun(("script.py", "= 700", "= 650")) == ["instance"]
    assert rerun(("script.py", "SIZE := 2", "SIZE := 3"), OFFSET="7") == [
        "imported",
        "attribute",
        "kernel",
    ]


def test_a_project_can_be_moved(rerun, folder):
    moved = folder.rename(folder.with_name(folder.name + "-moved"))
    assert json.loads(run_script(moved, SCRIPT)[0]) == ["array"]  # It captured the old place.


ROUNDABOUT = """
    import struct
    import pydantic

    MASS, RATE, LAYOUT = 3, {0}, struct.Struct("{0}i")

    def model_a():
        return {0}

    def run(name):
        return globals()["model_" + name]()

    class Settings(pydantic.BaseModel):
        rate: float = pydantic.Field(1, le={0})

        @pydantic.field_validator("rate")
        @classmethod
        def checked(cls, rate):
            return rate
"""
SOLVERS = """
    class Solver:
        @classmethod
        def first(cls):
            return cls.__subclasses__()[0].order

    class Euler(Solver):
        order = {0}
"""


def test_edits_are_seen_by_roundabout_ways_and_nothing_else_is_taken_for_one(folder):
    script = """
        import numpy as np
        import mtc, model, solvers

        def rate_of(constants):
            return constants.RATE

        array = np.ones((2, 2), order=" CF"[model.RATE])
        with mtc.Engine(gpus=0, cpus=1, journal="run.journal") as engine:
            mtc.task(lambda: model.MASS * rate_of(model))()
            mtc.task(lambda: model.run("a"))()
            mtc.task(lambda: model.LAYOUT.size)()
            mtc.task(lambda: solvers.Solver.first())()
            mtc.task(lambda settings: settings.rate)(model.Settings())
            mtc.task(lambda array: array.strides)(array)
        print(engine.report().restored)
    """
    restored = []
    for version in (1, 1, 2):
        write_script(folder, ROUNDABOUT.format(version), "model.py")
        write_script(folder, SOLVERS.format(version), "solvers.py")
        restored.append(int(run_script(folder, script, PYTHONDONTWRITEBYTECODE="1")[0]))
    assert restored == [0, 6, 0]


DRAWS = """
    import json, random
    import numpy as np
    import mtc

    rng = {generator}
    draw = mtc.task(lambda _: rng.random())
    with mtc.Engine(gpus=0, cpus=1, journal="run.journal") as engine:
        mtc.task(abs).map(range({shift}))
        draws = draw.map([0] * {count}).result()
    print(json.dumps([draws, engine.report().restored]))
"""


def draws(folder, generator, count, shift=0):
    script = DRAWS.format(generator=generator, count=count, shift=shift)
    return json.loads(run_script(folder, script)[0])


@pytest.mark.parametrize(
    "generator", ["np.random.default_rng()", "np.random.RandomState()", "random.Random()"]
)
def test_a_captured_unseeded_generator_resumes_without_repeating(folder, generator):
    first, _ = draws(folder, generator, 50)
    second, restored = draws(folder, generator, 100)
    assert (second[:50], restored, len(set(second))) == (first, 50, 100)


@pytest.mark.parametrize("generator", ["np.random.default_rng({})", "random.Random({})"])
def test_a_seed_counts_and_never_gives_one_draw_twice(folder, generator):
    seed = 2**127 + 5  # As large as those that the operating system gives.
    first, _ = draws(folder, generator.format(seed), 50)
    assert draws(folder, generator.format(seed), 50) == [first, 50]
    assert len(set(draws(folder, generator.format(seed), 100, shift=10)[0])) == 100
    other, restored = draws(folder, generator.format(seed + 1), 50)
    assert restored == 0 and not set(other) & set(first)


def test_a_computed_seed_counts_beside_an_unseeded_generator(folder):
    seeded = "np.random.default_rng(3**80 + {}) if True else np.random.default_rng()"
    assert [draws(folder, seeded.format(n), 5)[1] for n in (1, 1, 2)] == [0, 5, 0]


def test_the_generator_in_a_scipy_distribution_keeps_no_call_from_being_restored(folder):
    script = """
        import numpy as np, scipy.stats, mtc

        prior = scipy.stats.norm(0, 1)
        with mtc.Engine(gpus=0, cpus=1, journal="run.journal") as engine:
            density = mtc.task(lambda seed: prior.pdf(np.random.default_rng(seed).normal()))
            density.map(np.random.SeedSequence(42).spawn(3))
        print(engine.report().restored)
    """
    assert [run_script(folder, script)[0] for _ in range(2)] == ["0\n", "3\n"]
