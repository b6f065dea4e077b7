"""Instances of classes that workers can't import, as arguments and results."""

import abc
import dataclasses
import enum
import random
import typing

import pytest

import mtc
from mtc.model.packing import pack
from tests.scripts import run_script

same = mtc.task(lambda x: x)


def usual_classes():
    class Colour(enum.Enum):
        RED = 1

    class Pair(typing.NamedTuple):
        first: int
        rest: tuple[int, ...] = ()

    @dataclasses.dataclass(frozen=True, order=True)
    class Settings:
        pair: Pair
        colour: Colour = Colour.RED
        notes: list[str] = dataclasses.field(default_factory=list)

        @property
        def twice(self):
            return 2 * self.pair.first

    return Colour, Pair, Settings


def test_a_class_is_pickled_once_for_all_its_instances():
    _, pair, settings = usual_classes()
    _, one, other = (pack(settings(pair(number))) for number in range(3))
    assert one.classes is other.classes
    assert len(other.data) < 300 < len(other.classes)


@pytest.mark.parametrize("verify", [False, True])
def test_instances_come_back_as_the_scripts_own(cpu_engine, verify):
    colour, pair, settings = usual_classes()
    given = [settings(pair(number)) for number in range(300)]
    step = mtc.task(lambda each: (settings(pair(each.twice)), each.colour), verify=verify)
    assert same.map(step.map(given)).result() == [
        (settings(pair(2 * number)), colour.RED) for number in range(300)
    ]


@pytest.mark.parametrize("task_names_the_class", [False, True])
def test_each_call_sees_the_class_as_it_was_then(cpu_engine, task_names_the_class):
    class Base:
        shift = 0

    class Model(Base):
        _factor = 1

        def rate(self):
            return self._factor * scale + self.shift + getattr(self, "bonus", 0)

    scale, futures = 1, []
    if task_names_the_class:
        read = mtc.task(lambda model: model.rate() + Model().rate())
    else:
        read = mtc.task(lambda model: 2 * model.rate())
    [read(Model()).result() for _ in range(3)]  # So that the rest share a bundle.
    futures.append(read(Model()))
    Model._factor = 2
    futures.append(read(Model()))
    scale = 5
    futures.append(read(Model()))
    Base.shift = 100
    futures.append(read(Model()))
    Model.bonus = 1000
    futures.append(read(Model()))
    assert mtc.gather(futures).result() == [2, 4, 20, 220, 2220]


def test_a_change_in_place_to_what_a_class_uses_is_seen(cpu_engine):
    class Answering(dict):
        __getattr__ = dict.get

    class Model:
        table: typing.ClassVar = [1]

        def rate(self):
            return self.table[0] * options["gain"]

    options, read = Answering(gain=1), mtc.task(lambda model: model.rate())
    futures = [read(Model())]
    Model.table[0] = 2
    futures.append(read(Model()))
    Model.table = (2,)
    futures.append(read(Model()))
    options["gain"] = 3
    futures.append(read(Model()))
    assert mtc.gather(futures).result() == [1, 2, 2, 6]


def test_roundabout_changes_to_what_a_class_uses_are_seen(cpu_engine):
    def rate():
        return rate.value

    class ByAlias:
        def go(self):
            return look_up("k")

    class ByAttribute:
        def go(self):
            return rate()

    class ByDefault:
        def go(self, k=1):
            return k

    class ByTable:
        __config__: typing.ClassVar = {"k": 1}

        def go(self):
            return self.__config__["k"]

    class ByRegistry(abc.ABC):  # noqa: B024
        def go(self):
            return 1 + isinstance(3, ByRegistry)

    table, go = {"k": 1}, mtc.task(lambda each: each.go())
    look_up, rate.value = table.get, 1
    kinds = ByAlias, ByAttribute, ByDefault, ByTable, ByRegistry
    for _ in range(2):
        assert go.map([kind() for kind in kinds]).result() == [1] * 5
    table["k"] = rate.value = ByTable.__config__["k"] = 2
    ByDefault.go.__defaults__ = (2,)
    ByRegistry.register(int)
    assert go.map([kind() for kind in kinds]).result() == [2] * 5


def test_a_method_that_draws_from_a_generator_never_repeats_a_draw(cpu_engine):
    draw = random.Random(0).random

    class Walker:
        def step(self):
            return draw()

    assert len(set(mtc.task(lambda w: w.step()).map([Walker()] * 100).result())) == 100


def test_instances_with_slots_come_back(cpu_engine):
    @dataclasses.dataclass(slots=True)
    class Point:
        x: int = 0

    assert mtc.task(lambda point: Point(point.x + 1))(Point(1)).result() == Point(2)


def test_a_classs_pickle_does_not_depend_on_what_was_pickled_before():
    class Inner:
        pass

    class Outer:
        inner = Inner

    before = pack(Outer())
    pack(Inner())
    assert pack(Outer()) == before


def test_a_value_may_hold_many_classes(cpu_engine):
    value = [dataclasses.make_dataclass(f"Node{n}", ["x"])(n) for n in range(12)]
    assert same(value).result() == value


def test_a_calls_changes_to_its_arguments_class_reach_no_other_call(cpu_engine):
    class Tally:
        count = 0

    def bump(tally):
        type(tally).count += 1
        return tally.count

    assert set(mtc.task(bump).map([Tally() for _ in range(200)]).result()) == {1}


def test_an_instance_still_shares_objects_with_its_class(cpu_engine):
    def default():
        pass

    class Plain:
        pass

    class Option:
        def is_unset(self):
            return self.value is unset

    for unset in (object(), default):
        option = Option()
        option.value = unset
        assert mtc.task(lambda pair: pair[1].is_unset())((Plain(), option)).result()


def test_a_journal_restores_instances_as_those_of_the_new_run(tmp_path):
    script = """
        import dataclasses, mtc

        @dataclasses.dataclass
        class Point:
            x: int

        with mtc.Engine(gpus=0, cpus=1, journal="journal") as engine:
            points = mtc.task(lambda p: Point(-p.x)).map([Point(x) for x in range(500)]).result()
        print(points == [Point(-x) for x in range(500)], engine.report().restored)
    """
    assert [run_script(tmp_path, script)[0] for _ in range(2)] == ["True 0\n", "True 500\n"]
    assert (tmp_path / "journal").stat().st_size < 200_000
