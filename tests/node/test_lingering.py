import itertools

from mtc.node.lingering import Lingering


def tries(lingering, waits, answer_after, orders_out=1):
    """In how many of so many waits it looked for news, which comes with that look."""
    tried = 0
    for _ in range(waits):
        looks = itertools.count(1)
        lingering.until(lambda looks=looks: next(looks) >= answer_after, orders_out)
        tried += next(looks) > 1
    return tried


def test_it_lingers_only_while_that_pays():
    lingering = Lingering(cores=2, clock=itertools.count(0, 1e-4).__next__)
    assert tries(lingering, 100, answer_after=3) == 100
    assert tries(lingering, 100, answer_after=3, orders_out=2) == 0
    assert tries(lingering, 2000, answer_after=10**9) < 20
    tries(lingering, 300, answer_after=3)
    assert tries(lingering, 100, answer_after=3) == 100
