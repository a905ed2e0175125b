"""How pyslurm 22.5 to 25.11 spell GRES. The backend suite runs whichever release is installed."""

from types import SimpleNamespace

import pytest

from slurm_gpu.slurm import pyslurm_worker
from slurm_gpu.slurm.records import Holding
from slurm_gpu.slurm.tres import Gres, by_type, parse_gres


@pytest.mark.parametrize("key", ["gpu:a100", "gres/gpu:a100"])
def test_request_keys(key):
    assert by_type(parse_gres(pyslurm_worker._spell({key: 2}.items()))) == {"a100": 2}


@pytest.mark.parametrize(
    ("held", "layout"),
    [
        ({"count": "2", "indexes": "0,3"}, (Holding("n1", (Gres("gpu", "a100", 2, (0, 3)),), 2, 0),)),
        ({"count": 2, "indexes": "0,3"}, (Holding("n1", (Gres("gpu", "a100", 2, (0, 3)),), 2, 0),)),
        (2, ()),  # not a form that we know, so scontrol is asked
    ],
)
def test_layout_counts(held, layout):
    answer = {"n1": {"cpu_ids": "0-1", "memory": None, "gres": {"gpu:a100": held}}}
    assert pyslurm_worker._layout(SimpleNamespace(get_resource_layout_per_node=lambda: answer)) == layout
