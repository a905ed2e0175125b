import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Terms
from slurm_gpu.slurm.optin import SIGNALS, read_terms
from slurm_gpu.slurm.site import Partition, Site
from slurm_gpu.slurm.tres import by_type, gpus_in_tres, memory_per_node, parse_gres
from slurm_gpu.slurm.values import duration, hosts, record


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ("gres:gpu:2", {"": 2}),
        ("gres/gpu:2", {"": 2}),
        ("cpu=4,gres/gpu=2", {"": 2}),
        ("gres/gpu", {"": 1}),
        ("gres/gpu:a100", {"a100": 1}),
        ("gres/gpu:a100=2", {"a100": 2}),
        ("gres/gpu:2080:2", {"2080": 2}),
        ("gpu:a100:4(S:0-1),gpu:3g.40gb:2(S:0,1),shard:a100:16", {"a100": 4, "3g.40gb": 2}),
        ("gpu:(null):2(IDX:0,3)", {"": 2}),
        ("gres/gpumem=40G,gres/gpuutil=90", {}),
        ("N/A", {}),
    ],
)
def test_gres_spellings(spec, gpus):
    assert by_type(parse_gres(spec)) == gpus


@pytest.mark.parametrize(
    ("tres", "gpus"),
    [
        ("cpu=2,gres/gpu=8,gres/gpu:a100=8", {"a100": 8}),
        ("gres/gpu:a100=2,gres/gpu:v100=1", {"a100": 2, "v100": 1}),
        ("gres/gpu=3,gres/gpu:a100=2", {"a100": 2, "": 1}),
        ("cpu=2,node=1", {}),
    ],
)
def test_a_typed_gpu_is_counted_once(tres, gpus):
    assert gpus_in_tres(tres) == gpus


def test_values():
    assert memory_per_node("cpu=4,mem=62.50G,node=2") == 32000
    assert [duration(text) for text in ("5", "0:02", "1:30:00", "2-01", "1-00:00:01", "UNLIMITED")] == [
        *(300, 2, 5400, 176400, 86401, None)
    ]
    assert hosts("gpu[08-10],login") == ("gpu08", "gpu09", "gpu10", "login")
    assert hosts("(null)") == ()


@pytest.mark.parametrize(
    ("comment", "terms"),
    [
        ("", None),
        ("please do not preempt", None),
        ("gpu-sched: no-preempt", None),
        ("gpu-sched: preempt", Terms("", False, 0)),
        ("run 7; gpu-sched: preempt signal=sigusr2; more", Terms("USR2", False, 60)),
        ("gpu-sched: preempt signal=USR1 to=batch grace=9999", Terms("USR1", True, 300)),
    ],
)
def test_opting_in(comment, terms):
    assert read_terms(comment, SchedulerSettings()) == terms


@pytest.mark.parametrize(
    "option", ["signal=TERM", "signal=KILL", "signal=STOP", "signal=9", "to=all", "grace=-1", "sig=USR1"]
)
def test_a_wrong_opt_in_is_no_consent(option):
    with pytest.raises(ValueError, match="its comment"):
        read_terms(f"gpu-sched: preempt {option}", SchedulerSettings())


PIECES = st.sampled_from(
    ["gpu", "gres/", ":", "=", ",", "(", ")", "IDX:", "-", "1", "20", "²", "K", " ", "\n", "signal", "grace", "USR1"]
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(PIECES | st.characters(codec="utf-8"), max_size=10).map("".join))
def test_no_text_crashes_a_parser(text):
    assert all(count > 0 for count in gpus_in_tres(text).values())
    assert (duration(text) or 0) >= 0
    assert all(key in text for key in record(text))
    with contextlib.suppress(ValueError):
        terms = read_terms(f"gpu-sched: preempt {text}", SchedulerSettings())
        assert terms is None or (terms.signal in ("", *SIGNALS) and 0 <= terms.grace <= 300)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 10**6), min_size=3, max_size=3), st.lists(st.integers(0, 100), min_size=5, max_size=5))
def test_our_room_overturns_no_order_that_the_weights_guarantee(weights, factors):
    config = dict(
        zip(("priorityweightage", "priorityweightqos", "priorityweightpartition"), map(str, weights), strict=True)
    )
    partitions = {name: Partition((), 1, factor, "", "") for name, factor in zip("pq", factors, strict=False)}
    site = Site(config, partitions, dict(zip("abc", factors[2:], strict=True)))
    offsets = [site.offset(partition, qos) for partition in "pq" for qos in "abc"]
    for low in offsets:
        assert all(high > low + site.noise + site.room for high in offsets if high > low + site.noise)
