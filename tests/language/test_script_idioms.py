"""What a script defines behaves in a worker as it does in the script."""

import abc
import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import numbers
import sys
import typing
import weakref

import numpy as np
import pytest

import mtc
from tests.scripts import run_script

same = mtc.task(lambda x: x)


def enum_with_init():
    class Planet(enum.Enum):
        MARS = (6.4e23, 3.4e6)

        def __init__(self, mass, radius):
            self.mass, self.radius = mass, radius

    return lambda: (Planet.MARS.mass, Planet((6.4e23, 3.4e6)))


def enum_with_new():
    class Level(int, enum.Enum):
        def __new__(cls, number, label):
            member = int.__new__(cls, number)
            member._value_, member.__doc__ = label, f"Level {number}"
            return member

        LOW = (1, "low")

    return lambda: (Level("low") + 1, Level.LOW.value, Level.LOW.__doc__)


def enums_with_mixed_in_types():
    @dataclasses.dataclass
    class Body:
        legs: int

    kinds = [
        enum.Enum("Mixed", {"ONE": value}, type=mixed_in)
        for mixed_in, value in [
            (Body, 4),
            (tuple, (1, 2)),
            (collections.OrderedDict, {"a": 1}),
            (frozenset, {1}),
            (str, "text"),
            (np.float64, 1.5),
            (decimal.Decimal, "0.1"),
            (datetime.date, (2000, 1, 2)),
        ]
    ]
    return lambda: (
        [(each.ONE.value, each.ONE.value.__eq__(each.ONE)) for each in kinds[1:]]
        + [kinds[0].ONE.legs]
    )


def aliases_and_flags():
    class Access(enum.Flag):
        NONE, READ, WRITE, BOTH, LOOK = 0, 1, 2, 3, 1

    return lambda: ([*Access.__members__], [*Access], Access.LOOK, ~Access.READ, Access(3).name)


def values_that_equal_no_copy():
    class Marker(enum.Enum):
        UNSET, UNKNOWN = object(), float("nan")

    return lambda: (Marker.UNSET, Marker.UNKNOWN, Marker(Marker.UNSET.value))


def cached_members():
    class Mesh:
        @functools.cached_property
        def area(self):
            return 7

        @functools.cache  # noqa: B019
        def scaled(self, factor):
            return self.area * factor

    return lambda: Mesh().scaled(2)


def single_dispatch():
    @functools.singledispatch
    def size(value):
        return 1

    size.register(list, lambda items: sum(map(size, items)))

    class Printer:
        @functools.singledispatchmethod
        def show(self, value):
            return "anything"

        @show.register
        def _(self, value: int):
            return "a number"

    return lambda: (size([1, [2, 3]]), Printer().show(1), Printer().show(""))


def a_registry_of_subclasses():
    names = []

    class Solver:
        def __init_subclass__(cls, order):
            names.append(f"{cls.name}{order}")

    class Euler(Solver, order=1):
        name = "euler"

    return lambda: (Euler.name, [*names])


def a_metaclass():
    class Counting(type):
        made = 0

        def __new__(cls, name, bases, body):
            Counting.made += body["weight"]
            return super().__new__(cls, name, bases, body)

    class Heavy(metaclass=Counting):
        weight = 5

    def extend():
        class Light(Heavy):
            weight = 0

        return Light.weight, Counting.made, Heavy.__qualname__

    return extend


def instances_that_their_own_methods_use():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Cell:
        x: int

        def cost(self):
            return is_wall(self), costs[self], Cell.ORIGIN

    def is_wall(cell, walls=frozenset({Cell(1)})):
        return cell in walls

    class Step(typing.NamedTuple):
        length: int

        def kind(self):
            return Kind(self).name, unit[0]

    class Kind(enum.Enum):
        SHORT = Step(1)

    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...

        def in_squares(self):
            return self.area() / square.area()

    class Square(Shape):
        def area(self):
            return 4

    Cell.ORIGIN, costs, unit, square = Cell(0), {Cell(1): 5}, Step(1), Square()
    return lambda: (Cell(1).cost(), Kind.SHORT.value.kind(), Square().in_squares())


def singletons():
    instances = {}

    class ByMember:
        instance = None

        def __new__(cls):
            cls.instance = cls.instance or super().__new__(cls)
            return cls.instance

    class ByTable:
        def __new__(cls):
            return instances.setdefault(cls, super().__new__(cls))

    class Symbol:
        def __new__(cls, name):
            (symbol := super().__new__(cls)).name = name
            return symbol

    class Real(Symbol):
        def __getnewargs__(self):
            return (self.name,)

    class Model:
        unknown = Real("x")

    one, other = ByMember(), ByTable()
    one.scale = 3
    return lambda: (Model.unknown.name, one.scale, ByMember() is one, ByTable() is other)


def unusual_enums():
    class Unit(enum.Enum):
        def __new__(cls, *spellings):
            member = object.__new__(cls)
            member._value_ = spellings[0]
            cls._value2member_map_.update(dict.fromkeys(spellings, member))
            return member

        METRE = "m", "metre"

    class Code(enum.IntEnum):
        OTHER = 0

        @classmethod
        def _missing_(cls, value):
            member = int.__new__(cls, value)
            member._name_, member._value_ = "OTHER", value
            return member

    seven = Code(7)
    return lambda: (Unit("metre"), int(seven))


def registered_and_slotted_classes():
    @numbers.Number.register
    class Zero:
        __slots__ = ()

    return lambda: (isinstance(Zero(), numbers.Number), hasattr(Zero(), "__dict__"))


def type_hints():
    metres, arguments = typing.NewType("metres", float), typing.ParamSpec("arguments")

    def stretch(length: metres, *args: arguments.args) -> metres:
        return metres(2 * length)

    item = typing.TypeVar("item")

    class Pair(typing.NamedTuple, typing.Generic[item]):
        first: item

    class Required(typing.TypedDict):
        size: int

    class Options(Required, total=False):
        name: str

    return lambda: (stretch(2.0), Pair[int](1), Options(size=1), Options.__required_keys__)


def a_vectorized_function():
    double = np.vectorize(lambda x: 2 * x, otypes=[float])
    return lambda: double([1, 2]).tolist()


@pytest.mark.parametrize(
    "idiom",
    [
        *(enum_with_init, enum_with_new, enums_with_mixed_in_types, aliases_and_flags),
        *(values_that_equal_no_copy, cached_members, single_dispatch, a_registry_of_subclasses),
        *(a_metaclass, type_hints, a_vectorized_function, instances_that_their_own_methods_use),
        *(singletons, unusual_enums, registered_and_slotted_classes),
    ],
)
def test_a_task_gives_what_the_script_would(cpu_engine, idiom):
    function = idiom()
    expected = function()
    for _ in range(3):  # So that a worker gets some class a second time.
        assert mtc.task(lambda given: given())(function).result() == expected
    assert mtc.task(function)().result() == expected
    assert same(function).result()() == expected


def test_each_call_sees_an_enums_members_as_they_were_then(cpu_engine):
    class Stage(enum.Enum):
        FIRST = [1]  # noqa: RUF012

    read = mtc.task(lambda stage: stage.value[0] * getattr(stage, "weight", 1))
    futures = [read(Stage.FIRST)]
    for weight in (2, 3):
        Stage.FIRST.weight = weight
        futures.append(read(Stage.FIRST))
    del Stage.FIRST.weight
    futures.append(read(Stage.FIRST))
    Stage.FIRST.value[0] = 7
    futures.append(read(Stage.FIRST))
    assert mtc.gather(futures).result() == [1, 2, 3, 1, 7]


def test_an_attribute_set_later_on_a_plain_enums_member_is_seen(cpu_engine):
    stage = enum.Enum("Stage", "FIRST").FIRST
    read, futures = mtc.task(lambda: getattr(stage, "weight", 1)), []
    for weight in (2, 3, 4):
        futures.append(read())
        stage.weight = weight
    assert mtc.gather(futures).result() == [1, 2, 3]


def test_a_result_leaves_the_scripts_registry_as_it_was(cpu_engine):
    registry = {}

    class Solver:
        def __init_subclass__(cls):
            registry[cls.__name__] = cls

    class Euler(Solver):
        pass

    assert type(same(Euler()).result()) is Euler
    assert registry == {"Euler": Euler}


def test_a_method_finds_an_instance_in_a_global_set(tmp_path):
    script = """
        import dataclasses, mtc

        @dataclasses.dataclass(frozen=True)
        class Cell:
            x: int

            def blocked(self):
                return self in WALLS

        WALLS = {Cell(1), Cell(2)}
        print(mtc.task(lambda x: Cell(x).blocked()).map(range(4)).result())
    """
    assert run_script(tmp_path, script)[0] == "[False, True, True, False]\n"


def test_a_weak_dict_whose_keys_would_vanish_is_refused(cpu_engine):
    with pytest.raises(TypeError, match="can't be pickled"):
        same(weakref.WeakKeyDictionary({same: 1}))


def test_an_implementation_registered_later_is_used(cpu_engine):
    kind = functools.singledispatch(lambda _: "anything")
    ask = mtc.task(lambda value: kind(value))
    first = ask(1)
    kind.register(int, lambda _: "a number")
    assert [first.result(), ask(1).result()] == ["anything", "a number"]


def test_a_scripts_hints_and_hooks_work_and_are_restored_from_a_journal(tmp_path):
    alias = "type Pair[T] = tuple[T, T]" if sys.version_info >= (3, 12) else "Pair = tuple"
    script = f"""
        import functools, json, typing, mtc

        Metres = typing.NewType("Metres", float)
        {alias}

        class Solver:
            def __init_subclass__(cls, order):
                cls.order = order

        class Heun(Solver, order=2):
            @functools.cached_property
            def step(self) -> Metres:
                return Metres(0.5)

        @mtc.task
        def error(solver, span: Pair[Metres] = (0, 1)):
            return solver.step**solver.order

        with mtc.Engine(gpus=0, cpus=1, journal="journal") as engine:
            value = error(Heun()).result()
        print(json.dumps([value, engine.report().restored]))
    """
    assert [json.loads(run_script(tmp_path, script)[0]) for _ in range(2)] == [[0.25, 0], [0.25, 1]]


def test_a_scripts_enums_serve_as_names_and_settings(tmp_path):
    script = """
        import enum, mtc

        Name, Level = enum.StrEnum("Name", "rate cpu"), enum.IntEnum("Level", "LOW")
        double = mtc.task(lambda rate: 2 * rate, on=Name.cpu, priority=Level.LOW, timeout=Level.LOW)
        with mtc.Engine(gpus=0, cpus=1) as engine, mtc.stage(Name.rate):
            print(double(**{Name.rate: 1}).result(60), [*engine.report().stages])
    """
    assert run_script(tmp_path, script)[0] == "2 ['rate']\n"


def test_a_folder_put_first_on_the_path_comes_first_in_a_running_worker(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/colorsys.py").write_text("def rgb_to_hls(): return 'own'")
    script = """
        import sys, mtc

        with mtc.Engine(gpus=0, cpus=1):
            mtc.task(abs)(1).result()
            sys.path.insert(0, "own")
            sys.modules.pop("colorsys", None)
            import colorsys
            print(mtc.task(colorsys.rgb_to_hls)().result())
    """
    assert run_script(tmp_path, script)[0] == "own\n"


def test_an_order_that_no_worker_can_read_fails_its_call(tmp_path):
    script = """
        import mtc
        from mtc.language import scope

        class Unknown(str): ...

        with mtc.Engine(gpus=0, cpus=1):
            scope._stage.set(Unknown("stage"))
            print(repr(mtc.task(abs)(1).exception(60)))
    """
    output = run_script(tmp_path, script)[0]
    assert output.startswith("DeviceFault") and "Unknown" in output
