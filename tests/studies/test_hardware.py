import mtc
from mtc.studies.hardware import choose_workers, private_engine


def test_a_studys_engines_do_not_each_announce_the_cpu(capfd):
    one = mtc.kernel("__global__ void one(int* y) { *y = 1; }", block=1, out={"y": ()})
    with private_engine(choose_workers(1, 0)):
        assert one().result() == 1
    assert capfd.readouterr().err == ""
