from mtc.cluster.notes import Demand
from mtc.cluster.placement import Facts, Placement, versions
from mtc.cluster.pool import bundle_seconds
from mtc.cluster.site import Site
from mtc.model.messages import Device


def join(placement, visible=(), host="h", dask_cuda=False):
    """The node's name, its cores, and the GPUs that it gets."""
    facts = Facts(versions(), host, host, 8, 0, dask_cuda, 1, 0.0)
    options = placement.admit(facts)
    gpus = [Device(f"cuda:{i}", "gpu", "A100", visible=entry) for i, entry in enumerate(visible)]
    chosen = placement.choose(options["name"], facts, gpus)
    return options["name"], options["cpus"], "".join(gpu.visible for gpu in chosen)


def test_each_of_dask_cudas_workers_brings_its_own_gpu():
    placement = Placement(None, Demand())
    joined = [join(placement, visible, dask_cuda=True) for visible in ("120", "012", "201")]
    assert joined == [("h", 8, "1"), ("h.2", 8, "0"), ("h.3", 8, "2")]


def test_plain_workers_on_one_host_do_not_share_gpus():
    placement = Placement(None, Demand())
    assert [join(placement, "01", host)[2] for host in "aab"] == ["01", "", "01"]
    placement.dismiss("a")
    assert join(placement, "01", "a") == ("a", 8, "01")


def test_local_nodes_divide_the_machine():
    placement = Placement(Site(scheduler="local", nodes_per_job=2), Demand())
    assert [join(placement, "012") for _ in range(2)] == [("n1", 4, "01"), ("n2", 4, "2")]


def test_two_jobs_on_one_host_each_have_a_gpu_0():
    placement = Placement(Site(scheduler="slurm"), Demand(cpus=2))
    assert [join(placement, "0") for _ in range(2)] == [("h", 2, "0"), ("h.2", 2, "0")]


def test_bundles_grow_so_that_orders_come_at_a_bounded_rate():
    assert bundle_seconds(0) == bundle_seconds(8) == 0.1
    assert all(devices / bundle_seconds(devices) <= 800 for devices in range(1, 50_000, 7))
