"""Each check's verdict, from NVML's answers through the real binding and launchers."""

import pytest

from tests.health import dcgm_output
from tests.health.standin import (
    ECC_CORRECTED,
    ECC_UNCORRECTED,
    LINK_COUNT,
    PCIE_REPLAYS,
    RECOVERY_ACTION,
    REMAP_FAILED,
    REMAP_PENDING,
    healthy_h100,
    links,
)

FAULTS = {
    "is lost; reboot": {"all": "!15"},
    "does not answer": {"open": "!999"},
    "needs a reset": {ECC_CORRECTED: "!16"},
    "lacks external power": {"width": "!8"},
    "needs a reboot": {RECOVERY_ACTION: 2},
    "needs recovery action 9": {RECOVERY_ACTION: 9},
    "had 2 uncorrectable memory errors": {ECC_UNCORRECTED: 2},
    "could not remap": {REMAP_FAILED: 1},
    "retired 63 memory pages": {"field29.0": 60, "field30.0": 3},
    "over its SRAM error threshold": {"sram": 1},
    "17 of 18 NVLinks up": links(17),
    "0 of 18 NVLinks up": {LINK_COUNT: 0},
}
WARNINGS = {
    "has a repair pending": {REMAP_PENDING: 1},
    "repair pending; reset": {"repair": 1},
    "IMEX domain": {RECOVERY_ACTION: 5},
    "1 NVLink replays or recoveries": {"field162.17": 1},
    "5000 NVLink CRC errors": {"field163.4": 5000},
    "3 NVLink replays": {"field214.2": 3},
    "limited capacity": {"fabric": "3 0 3"},
    "slowed by heat": {"clock_reasons": 0x48},
    "power brake": {"clock_reasons": 0x88},
    "500 PCIe replays": {PCIE_REPLAYS: 500},
    "Slurm offers it as h100": {"model": "NVIDIA A100-SXM4-80GB"},
}
HARMLESS = {
    "links asleep": links(18, state=2),
    "narrow and slowed at idle": {"width": 8, "clock_reasons": 0x9},
    "power cap and software thermal": {"clock_reasons": 0x26},
    "a few retried errors": {ECC_CORRECTED: 50, "field163.0": 50, PCIE_REPLAYS: 3},
    "some retired pages": {"field29.0": 20, "field30.0": 3},
    "links numbered with a gap": {"field165.3": None, "field165.18": 1},
    "no fabric": {"fabric": "0 0 0"},
    "memory that is a NUMA node": {"numa": 2, "used_mib": 9000},
    "link states only by the old call": dict.fromkeys(links(0)) | {f"link{link}": 1 for link in range(18)},
}


@pytest.mark.parametrize("words", FAULTS)
def test_faults(node, words):
    node.passes("prolog")
    node.set(1, FAULTS[words])
    line = node.fails("epilog").splitlines()[0]
    assert "fault: GPU 1 (GPU-1f2c) " in line
    assert words in line


@pytest.mark.parametrize("words", WARNINGS)
def test_warnings(node, words):
    node.passes("prolog")
    node.set(1, WARNINGS[words])
    (line,) = node.passes("epilog").splitlines()
    assert "warn: GPU 1 (GPU-1f2c) " in line
    assert words in line


@pytest.mark.parametrize("case", HARMLESS)
def test_no_alarm(node, case):
    node.passes("prolog")
    node.set(1, HARMLESS[case])
    assert node.passes("epilog") == ""


def test_lifetime_totals_and_counters_that_were_reset_do_not_count(node):
    node.set(0, {ECC_UNCORRECTED: 7, ECC_CORRECTED: 10**9, "field161.0": 500})
    assert "GPU 0" not in node.passes("prolog") + node.passes("epilog") + node.passes("prolog", 2)
    node.set(0, {ECC_UNCORRECTED: 0, ECC_CORRECTED: 0, "field161.0": 0})
    assert node.passes("epilog", 2) == ""


def test_counters_follow_the_uuid_and_not_the_slot(node):
    node.passes("prolog")
    node.set(0, {ECC_UNCORRECTED: 7}, uuid="GPU-another")
    node.passes("epilog")


def test_each_job_on_a_shared_gpu_is_judged_from_its_own_start(node):
    node.passes("prolog", 1)
    node.set(0, {ECC_CORRECTED: 9000})
    node.passes("prolog", 2)
    assert node.passes("epilog", 2) == ""
    assert "9000 corrected" in node.passes("epilog", 1)


def test_a_narrow_link_warns_only_under_load(node, spawn):
    node.passes("prolog", 1)
    node.set(0, width=8, clock_reasons=0, compute=spawn().pid)
    assert "PCIe x8 of x16" in node.passes("prolog", 2)


def test_a_consumer_card_passes_with_its_gaps_logged_once(node):
    kept = ("uuid", "minor", "address", "open", "compute", "used_mib")
    node.set(0, dict.fromkeys(healthy_h100(0).keys() - set(kept)), model="GeForce H100")
    assert "unchecked: GPU 0 (GPU-1f2b) does not report ECC errors" in node.passes("prolog")
    assert node.passes("epilog") + node.passes("prolog", 2) == ""


def test_a_gpu_that_left_the_drivers_list_is_missing_and_named_from_memory(node):
    node.passes("prolog", gpus="3")
    node.set(None, count=3)
    node.xid(3, 79)
    logged = node.fails("epilog", gpus="3")
    assert "GPU 3 (GPU-1f2e) Xid 79, fell off the bus; reboot" in logged.splitlines()[0]
    assert "GPU 3 (GPU-1f2e) is missing" in logged
    assert "the driver has 3 GPUs, and Slurm expects 4" in node.fails("prolog", 2, "0")


def test_a_gres_line_for_bigger_nodes_is_no_missing_gpu(node):
    node.gres(f"Name=gpu File={node.folder}/nvidia[0-7]")
    node.passes("prolog")
    assert node.health("check").returncode == 0


def test_several_of_slurms_indices_on_one_gpu_are_no_missing_gpu(node):
    (node.folder / "alias").symlink_to("nvidia0")
    node.gres(f"Name=gpu File={node.folder}/nvidia[0-3],{node.folder}/alias")
    node.passes("prolog", gpus="4")
    node.set(0, {RECOVERY_ACTION: 1})
    assert "GPU 4 (GPU-1f2b) needs a reset" in node.fails("prolog", gpus="4")


def test_the_fabric_is_read_from_an_older_driver_too(node):
    node.set(0, fabric="!25", old_fabric_state=2)
    assert "has not joined the NVLink fabric" in node.fails("prolog")


def test_a_model_drains_only_where_the_admin_mapped_it(node):
    node.configure(gpu_models={"h100": "H100 80GB"})
    node.passes("prolog")
    node.configure(gpu_models={"h100": "H100 NVL"})
    assert "has the model NVIDIA H100 80GB HBM3" in node.fails("prolog")


def test_links_are_not_expected_beside_a_mig_gpu(node):
    node.passes("prolog")
    node.split(3, 2)
    node.set(0, links(12))
    node.passes("epilog")


def test_forget_drops_the_learned_links(node):
    node.passes("prolog")
    node.set(0, links(12))
    node.fails("prolog")
    assert node.health("forget").returncode == 0
    node.passes("prolog")


def test_each_check_can_be_softened_hardened_or_turned_off(node):
    node.set(0, {REMAP_FAILED: 1, REMAP_PENDING: 1})
    node.configure(checks={"remap": "warn"})
    assert "warn: GPU 0 (GPU-1f2b) has memory that it could not remap" in node.passes("prolog")
    node.configure(checks={"remap": "off", "pending_repair": "fault"})
    logged = node.fails("prolog")
    assert "repair pending" in logged
    assert "could not remap" not in logged


def test_an_xid_drains_once(node):
    node.passes("prolog")
    node.xid(0, 119)
    assert "Xid 119, firmware timed out" in node.fails("epilog")
    node.passes("prolog", 2)


def test_application_faults_are_only_logged_unless_the_admin_says_otherwise(node):
    node.xid(0, 13)
    assert "ok: GPU 0 (GPU-1f2b) Xid 13, application fault" in node.passes("epilog")
    node.configure(xids={"13": "fault"})
    node.xid(0, 13)
    node.fails("epilog")


def test_a_fatal_switch_error_drains_whichever_gpus_the_job_has(node):
    node.kernel("nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 3 LTSSM Fault Up")
    assert "SXid 20034, fatal error in NVSwitch 0000:07:00" in node.fails("epilog")


def test_without_the_kernel_log_a_rise_follows_the_recovery_action(node):
    node.configure(kernel_log=str(node.folder / "absent"))
    assert "Xids not checked" in node.passes("prolog")
    node.set(0, {ECC_UNCORRECTED: 1})
    assert "contained" in node.passes("epilog")
    node.set(0, {ECC_UNCORRECTED: 2, RECOVERY_ACTION: None})
    node.fails("epilog")


def test_dcgm_warns_alone_and_is_a_fault_only_when_nvml_agrees(node):
    incidents = [(gpu, "Memory system", "Failure", "Detected 1 volatile\ndouble-bit errors") for gpu in (0, 3)]
    node.dcgmi(dcgm_output.script(dcgm_output.health(*incidents)))
    (line,) = node.passes("prolog").splitlines()
    assert "warn: GPU 0 (GPU-1f2b) DCGM failure in Memory system: Detected 1 volatile double-bit errors" in line
    node.set(0, {REMAP_FAILED: 1})
    assert "fault: GPU 0 (GPU-1f2b) DCGM failure" in node.fails("epilog")
