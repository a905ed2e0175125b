from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpu.policy.free import FreeGpus, Host, Shape, members
from slurm_gpu.policy.registry import PLACEMENTS
from slurm_gpu.policy.variability import bin_scores
from tests.policy.builders import seeded


def place(name, free_counts, gpus, slow=(), penalty=1.0, nodes=None):
    """On nodes of four GPUs, of which the first are free. Returns the GPUs taken, by node."""
    scores = [{"a": [1.5 if (node, gpu) in slow else 1.0 for gpu in range(4)]} for node in range(len(free_counts))]
    free = FreeGpus([Host(f"n{node}", "", 4, slowdowns=own) for node, own in enumerate(scores)])
    free.take(tuple((node, 15 >> count << count) for node, count in enumerate(free_counts)))
    shape = Shape(gpus, (4,) * (gpus // 4) + (gpus % 4,) * bool(gpus % 4), job_class="a")
    allocation = PLACEMENTS[name](free, penalty, Random(0)).place(shape, nodes or free.nodes_of_type[""])
    if allocation:
        free.take(allocation)
    return allocation and {node: list(members(taken)) for node, taken in allocation}


@pytest.mark.parametrize(
    ("name", "free", "gpus", "expected"),
    [
        ("first-fit", [1, 4], 2, {0: [0], 1: [0]}),
        ("consolidated", [4, 3, 2], 2, {2: [0, 1]}),
        ("consolidated", [1, 1, 1], 2, None),
        ("consolidated", [3, 4, 4, 1], 5, {1: [0, 1, 2, 3], 3: [0]}),
        ("packed", [4, 3, 2], 2, {2: [0, 1]}),
        ("packed", [1, 3, 2], 4, {1: [0, 1, 2], 2: [0]}),
    ],
)
def test_choice_of_gpus(name, free, gpus, expected):
    assert place(name, free, gpus) == expected


def test_pm_first_spreads_for_fast_gpus_and_pal_only_if_that_beats_the_penalty():
    slow = {(0, 1), (1, 1)}
    assert place("pm-first", [2, 2], 2, slow, penalty=1.7) == {0: [0], 1: [0]}
    assert place("pal", [2, 2], 2, slow, penalty=1.7) == {0: [0, 1]}
    assert place("pal", [2, 2], 2, slow, penalty=1.2) == {0: [0], 1: [0]}


def test_scores_fall_into_two_bins_and_an_outlier_gets_its_own():
    bins = bin_scores([1.0, 1.02] * 10 + [1.2, 1.22] * 10 + [9.0])
    assert bins == pytest.approx({1.0: 1.01, 1.02: 1.01, 1.2: 1.21, 1.22: 1.21, 9.0: 9.0})


def test_a_busy_gpu_cannot_be_taken():
    free = FreeGpus([Host("n0", "", 4)])
    free.take(((0, 0b0011),))
    with pytest.raises(ValueError, match="not free"):
        free.take(((0, 0b0110),))


@seeded(200)
@given(
    name=st.sampled_from(sorted(PLACEMENTS)),
    free=st.lists(st.integers(0, 4), min_size=4, max_size=4),
    gpus=st.integers(1, 12),
    nodes=st.integers(1, 15),
    slow=st.sets(st.tuples(st.integers(0, 3), st.integers(0, 3))),
)
def test_a_job_gets_just_its_gpus_on_allowed_nodes(name, free, gpus, nodes, slow):
    taken = place(name, free, gpus, slow, 1.3, nodes)
    if taken:
        assert sum(map(len, taken.values())) == gpus
        assert set(taken) <= set(members(nodes))
    elif name != "consolidated":
        assert sum(free[node] for node in members(nodes)) < gpus
