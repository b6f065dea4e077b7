import numpy as np
import pytest

import mtc
from mtc.studies.sweeps.matching import match
from mtc.studies.sweeps.plotting import choose_axes, draw, save_plot


@mtc.task
def model(a, b=0, c=0, seed=0): ...


def test_one_parameter_gives_a_line_through_the_means():
    table = mtc.grid(a=[100, 1, 10], repeat=[0, 2]).assign(y=lambda t: t.a + t.repeat, note="text")
    (panel,) = draw(table, ["a"], ["y", "note"]).axes
    assert panel.lines[0].get_xydata().tolist() == [[1, 2], [10, 11], [100, 101]]
    assert (panel.get_xscale(), panel.get_ylabel()) == ("log", "mean y")


def test_a_parameter_with_few_values_gives_a_line_each(tmp_path):
    table = mtc.grid(b=["$\\bad{$", "_x"], a=range(10)).assign(y=1.0)
    figure = draw(table, ["b", "a"], ["y"])
    assert len(figure.axes[0].get_legend().get_texts()) == 2
    assert figure.axes[0].get_xlabel() == "a"
    save_plot(figure, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_grid_gives_a_heat_map_and_a_sample_gives_points():
    table = mtc.grid(a=range(8), b=range(7)).assign(y=lambda t: 10 * t.a + t.b)
    (mesh,) = draw(table, ["a", "b"], ["y"]).axes[0].collections
    np.testing.assert_array_equal(mesh.get_array(), 10 * np.arange(8) + np.arange(7)[:, None])
    table = mtc.sample(32, a=(0, 1), b=(0, 1)).assign(y=1.0)
    assert len(draw(table, ["a", "b"], ["y"]).axes[0].collections[0].get_offsets()) == 32


def test_the_axes_are_the_parameters_that_vary():
    assert choose_axes(match(model, mtc.grid(a=[1, 2], b=3, id=["x", "y"]), seed=0)) == ["a"]
    matched = match(model, mtc.grid(a=[1, 2], b=[1, 2], c=[1, 2]))
    with pytest.raises(mtc.TableError, match="3 vary: a, b, c; choose with --over"):
        choose_axes(matched)
    assert choose_axes(matched, ["C", "a"]) == ["c", "a"]
