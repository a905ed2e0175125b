import pytest

from slurm_gpu.errors import UserError
from slurm_gpu.health.devices import fits_type, job_devices, slurm_devices
from slurm_gpu.health.gres import read_gres
from slurm_gpu.health.readings import Gpu, Instance

# NVML's order is a, b, c, d; that of the device files is c, d, a, b.
GPUS = [Gpu(index, name, "NVIDIA A100", (index + 2) % 4) for index, name in enumerate("abcd")]


@pytest.fixture
def order(tmp_path):
    def uuids(text, gpus=GPUS, declared=None, node="r2n07"):
        (tmp_path / "gres.conf").write_text(text)
        devices = slurm_devices(read_gres(str(tmp_path / "gres.conf"), node), gpus, declared or {})
        return "".join(device.uuid or "-" for device in devices)

    return uuids


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "cdab"),
        ("AutoDetect=nvml", "abcd"),
        ("AutoDetect=nvidia", "cdab"),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[1-3]", "abd"),
        ("NodeName=r2n07 AutoDetect=off Name=gpu File=/dev/nvidia[0-3]\nAutoDetect=nvml", "cdab"),
        ("Name=gpu File=/dev/nvidia[1-3] # File=/dev/nvidia0", "dab"),
        ('Name=gpu File=/dev/nvidia3\nname=GPU \\\n file="/dev/nvidia[0,2]"\nName=shard Count=8', "bca"),
        ("NodeName=x,r[1-2]n[01-09] Name=gpu File=/dev/nvidia0\nNodeName=r2n[7-9] Name=gpu File=/dev/nvidia1", "c"),
        ("Name=gpu File=/dev/nvidia[3-4]", "b-"),
        ("Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap21\n" * 2, "dd"),
        ("\ufeffName=gpu \\\r\nFile=/dev/nvidia2\r\n", "a"),
    ],
)
def test_slurms_order(order, text, expected):
    assert order(text) == expected


def test_include(order, tmp_path):
    (tmp_path / "more.conf").write_text("Name=gpu File=/dev/nvidia2")
    assert order("Include more.conf") == "a"


def test_types_come_in_the_order_of_slurm_conf(order):
    text = "Name=gpu Type=x File=/dev/nvidia[0-1]\nName=gpu Type=y File=/dev/nvidia[2-3]"
    assert order(text, declared={"y": 1, "x": 2}) == "acd"


def test_a_display_card_is_left_out(order):
    gpus = [GPUS[0]._replace(model="NVIDIA T400"), *GPUS[1:]]
    assert order("AutoDetect=nvml", gpus, {"a100": 3}) == "bcd"


def test_mig_instances_take_their_gpus_place(order):
    split = GPUS[1]._replace(mig=True, instances=(Instance("X", 1, 0), Instance("Y", 2, 0)))
    gpus = [GPUS[0], split, *GPUS[2:]]
    assert order("AutoDetect=nvml", gpus) == "aXYcd"
    assert job_devices([], gpus, "2", "MIG-b/2/0")[0].uuid == "Y"


@pytest.mark.parametrize("files", ["nvidia[a-b]", "nvidia[0-99999999]", "nvidia[0-999][0-999][0-999]"])
def test_a_bad_range_names_the_file(order, files):
    with pytest.raises(UserError, match=r"gres\.conf: "):
        order(f"Name=gpu File=/dev/{files}")


@pytest.mark.parametrize(
    ("model", "gpu_type", "fits"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100_80gb", True),
        ("NVIDIA H100 80GB HBM3", "h100", True),
        ("NVIDIA GeForce RTX 3090", "rtx3090", True),
        ("Tesla V100S-PCIE-32GB", "v100", True),
        ("NVIDIA A100-SXM4-80GB", "a10", False),
        ("Tesla V100-SXM2", "a100", False),
    ],
)
def test_types_and_models(model, gpu_type, fits):
    assert fits_type(model, gpu_type) is fits
