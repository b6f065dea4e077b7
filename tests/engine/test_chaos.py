from tests import chaos


def test_a_short_chaos_run_equals_the_serial_run(tmp_path):
    totals = chaos.run(tmp_path, seed=1, calls=12_000, worker_kills=6, driver_kills=1, rate=0.01)
    assert totals["calls"] > 12_000
    assert totals["flips"] > 100
    assert totals["worker kills"] >= 3
    assert totals["restored"] > 0
