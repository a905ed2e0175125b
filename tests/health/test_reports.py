"""Each kind of fault that other tools have been reported to get wrong, through the real launchers and binding."""

import json
import os

import pytest

from slurm_gpu.health.processes import read_process
from slurm_gpu.sandbox.processes import wait_until
from tests.health import dcgm_output
from tests.health.standin import ECC_CORRECTED, ECC_UNCORRECTED, RECOVERY_ACTION, links, uuid_of

# False drains


def test_a_card_without_a_bridge_has_all_links_down_and_dcgm_calls_it_a_failure(node):
    node.set(0, links(0))
    node.dcgmi(dcgm_output.script(dcgm_output.health((0, "NVLINK system", "Failure", "link 0 is currently down"))))
    assert "NVLINK" not in node.passes("prolog")


def test_links_that_are_still_training_after_boot_do_not_drain(node):
    node.passes("prolog")
    node.set(0, links(3), fabric="2 0 0")
    node.configure(boot_grace_seconds=86400)
    snapshot = json.loads(node.health("snapshot").stdout) | {"uptime": 40.0}
    (node.folder / "young.json").write_text(json.dumps(snapshot))
    node.configure(recorded_readings=str(node.folder / "young.json"))
    assert "3 of 18 NVLinks up, soon after boot" in node.passes("prolog")
    node.configure(boot_grace_seconds=30)
    assert "3 of 18 NVLinks up" in node.fails("prolog")


def test_links_that_are_up_at_the_second_look_do_not_drain(node):
    node.passes("prolog")
    node.set(0, {"field165.5": "late"})
    node.passes("prolog")
    node.set(0, {"field165.5": 0})
    node.fails("prolog")


def test_imex_errors_count_only_where_the_site_uses_imex(node):
    incident = dcgm_output.health((0, "NVLINK system", "Failure", "IMEX domain status is DOWN"))
    node.dcgmi(dcgm_output.script(incident, dcgm_output.diag_4(error=122), 205))
    node.configure(diag_in_hooks=True)
    assert "warn" not in node.passes("prolog")
    node.configure(imex=True)
    assert "IMEX domain status" in node.passes("prolog")


@pytest.mark.parametrize("status", [217, 222])
def test_a_diagnostic_that_is_already_running_is_no_verdict(node, status):
    node.dcgmi(dcgm_output.script(diag_output="Error: in use", diag_status=status))
    node.configure(diag_in_hooks=True)
    assert "unchecked: dcgmi: another diagnostic is running" in node.passes("prolog")


def test_diag_is_skipped_with_mig_and_the_other_checks_still_run(node):
    node.split(3, 2)
    node.dcgmi(dcgm_output.script(diag_output=dcgm_output.diag_4(error=80), diag_status=226))
    node.configure(diag_in_hooks=True)
    assert "cannot run while a GPU has MIG on" in node.passes("prolog")
    assert "diag" not in (node.folder / "dcgmi.calls").read_text()
    node.set(0, sram=1)
    assert "SRAM" in node.fails("prolog")


def test_a_contained_error_warns_and_follows_the_recovery_action(node):
    node.passes("prolog")
    node.xid(0, 94)
    node.set(0, {ECC_UNCORRECTED: 1})
    assert " s, contained" in node.passes("epilog")
    assert node.passes("prolog", 2) == ""
    node.xid(0, 94)
    node.set(0, {ECC_UNCORRECTED: 2, RECOVERY_ACTION: 4})
    assert "needs a drain and a reset" in node.fails("epilog", 2)


def test_the_drivers_reserve_is_not_leftover_memory(node):
    node.set(0, used_mib=8)  # the stand-in's version 1 adds 2000 MiB
    node.passes("epilog")
    node.set(0, used_mib=2008)
    assert "2008 MiB held by no process" in node.fails("epilog")


# Hangs and slowness


def test_a_hung_dcgmi_is_a_problem_of_the_tool(node):
    node.dcgmi('trap "" TERM; echo $$ >"$0.pid"; exec sleep 600')
    node.configure(dcgm_seconds=0.5)
    assert "unchecked: dcgmi gave no answer" in node.passes("epilog")
    pid = int((node.folder / "dcgmi.pid").read_text())
    wait_until(lambda: not (left := read_process(pid)) or left.dying, "dcgmi to be killed")


def test_the_prolog_makes_only_passive_checks(node):
    node.dcgmi(dcgm_output.script())
    node.passes("prolog")
    assert (node.folder / "dcgmi.calls").read_text() == "health -c -j\n"


def test_a_hung_driver_drains_and_the_hook_ends_by_itself(node):
    node.set(1, fields="hang")
    node.configure(deadline_seconds=6)
    assert "the NVIDIA driver is hung; reboot" in node.fails("prolog")


def test_a_slow_driver_is_not_a_hung_one(node):
    for gpu in range(4):
        node.set(gpu, open="slow", width="slow", sram="slow")
    node.configure(deadline_seconds=4)
    assert "NVML was too slow" in node.passes("prolog", gpus="0,1,2,3")


# Missed faults


def test_a_gpu_that_needs_a_reset_drains_though_dcgm_says_healthy(node):
    node.dcgmi(dcgm_output.script())
    node.set(1, {RECOVERY_ACTION: 1})
    assert "GPU 1 (GPU-1f2c) needs a reset" in node.fails("prolog")


def test_all_links_down_drains_against_the_expected_count(node):
    node.set(0, links(0))
    node.configure(expected_nvlinks={"H100": 18, "A100": 12})
    assert "0 of 18 NVLinks up" in node.fails("prolog")


@pytest.mark.parametrize("fabric", ["1 0 0", "2 0 0", "3 999 0", "3 0 2"])
def test_a_failed_fabric_manager_is_noticed(node, fabric):
    node.set(0, fabric=fabric)
    assert "fabric" in node.fails("prolog")


def test_corrected_errors_under_load_warn_and_a_flood_of_xid_45_does_not_drain(node):
    node.set(0, {ECC_CORRECTED: 30_000_000})
    node.passes("prolog")
    node.set(0, {ECC_CORRECTED: 30_017_657})
    for _ in range(2000):
        node.xid(0, 45)
    logged = node.passes("epilog")
    assert "warn: GPU 0 (GPU-1f2b) had 17657 corrected memory errors" in logged
    assert logged.count("Xid 45") == 1


# Leftover processes


def test_a_container_that_outlived_its_job_is_named_and_drains(node, spawn):
    other_owner = {"SLURM_JOB_UID": str(os.getuid() + 4321)}
    node.passes("prolog", **other_owner)
    container = spawn()
    node.set(0, compute=container.pid)
    assert f"is held by pid {container.pid} (sleep, user " in node.fails("epilog", **other_owner)
    assert container.poll() is None


@pytest.mark.parametrize("kind", ["compute", "graphics", "mps"])
def test_holders_come_from_all_three_of_nvmls_lists(node, spawn, kind):
    holder = spawn()
    node.set(1, {kind: holder.pid})
    assert f"pid {holder.pid}" in node.fails("prolog")


@pytest.mark.parametrize("impossible", [0, 4294967295])
def test_nothing_is_signalled_from_a_corrupt_list(node, spawn, impossible):
    node.configure(release_seconds=1, kill_after_seconds=0)
    node.passes("prolog")
    own = spawn()
    node.set(0, compute=f"+{impossible} {own.pid}")
    assert "lists impossible process ids" in node.passes("epilog")
    assert own.poll() is None


# The wrong GPU


def test_slurms_index_leads_through_the_device_file_to_the_uuid(node):
    for gpu, minor in enumerate((2, 3, 0, 1)):
        node.set(gpu, minor=minor)
    node.set(2, {RECOVERY_ACTION: 1})
    assert f"GPU 0 ({uuid_of(2)[:8]})" in node.fails("prolog", gpus="0")
    node.passes("prolog", gpus="2")


def test_only_the_jobs_gpus_are_judged(node, spawn):
    node.set(2, compute=spawn().pid)
    node.set(3, all="!15")
    node.xid(2, 48)
    node.passes("prolog")
    node.passes("epilog")
    assert "Xid 48" in node.fails("prolog", 2, "2")


def test_uuids_in_cuda_visible_devices_are_accepted(node):
    node.set(3, {RECOVERY_ACTION: 1})
    node.passes("prolog", gpus="3", CUDA_VISIBLE_DEVICES=uuid_of(0))
    assert f"GPU 0 ({uuid_of(3)[:8]})" in node.fails("prolog", gpus="0", CUDA_VISIBLE_DEVICES=uuid_of(3))


# DCGM's versions


def test_both_shapes_of_diag_are_read_and_an_unknown_one_is_no_pass(node):
    node.configure(diag_in_hooks=True)
    for shape in (dcgm_output.diag_3_3, dcgm_output.diag_4):
        node.dcgmi(dcgm_output.script(diag_output=shape(1, error=80), diag_status=226))
        assert "fault: GPU 1 (GPU-1f2c) DCGM" in node.fails("prolog")
    node.dcgmi(dcgm_output.script(diag_output='{"DCGM 5": {"all": "Pass"}}'))
    assert "unchecked: dcgmi: exit status 0, with output that we cannot judge" in node.passes("prolog")
