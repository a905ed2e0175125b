import pytest

from slurm_gpu.health.ownership import Census, Standing, Tenant, live_jobs, standing_of
from slurm_gpu.health.processes import Process, job_of_cgroup, service_of_cgroup

ALICE, BOB = 1001, 1002
ENDED = Tenant("7", ALICE, started=100.0, sluid="s5K1KKYAYG5D00")
NAMES = ("Xorg", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
STEP = Process(20, "slurmstepd", 0, 1, 50.0)


def holder(**fields):
    return Process(99, "python", ALICE, 1, 150.0)._replace(**fields)


def standing(process, *others, recorded=(), steps=None):
    table = {each.pid: each for each in (process, *others)}
    census = Census(table, steps or {}, live_jobs(table, steps or {}, recorded, ENDED.id), "slurmd.service")
    return standing_of(process, ["GPU-a"], census, ENDED, NAMES)


@pytest.mark.parametrize(
    ("cgroups", "job"),
    [
        ("4:memory:/\n3:freezer:/slurm/uid_1001/job_7/step_batch\n", "7"),
        ("3:freezer:/slurm_n1/uid_1001/job_71/step_0\n", "71"),
        ("0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0\n", "7"),
        ("0::/system.slice/n1_slurmstepd.scope/job_7/step_0/user/task_0\n", "7"),
        ("0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0\n", "s5K1KKYAYG5D00"),
        ("0::/system.slice/slurmstepd.scope/job_7/step_0/user/slurmstepd.scope/job_8\n", "7"),
        ("0::/user.slice/user-1001.slice/user@1001.service/app.slice/slurmstepd.scope/job_8\n", ""),
        ("0::/system.slice/slurmstepd.scope/system\n", ""),
        ("0::/system.slice/docker-job_7.scope\n", ""),
    ],
)
def test_the_job_in_a_cgroup_path(cgroups, job):
    assert job_of_cgroup(cgroups) == job


@pytest.mark.parametrize(
    ("cgroups", "service"),
    [
        ("0::/system.slice/nvidia-dcgm.service\n", "nvidia-dcgm.service"),
        ("4:memory:/\n1:name=systemd:/system.slice/system-a.slice/a@1.service\n", "a@1.service"),
        ("0::/system.slice/docker-1f2e.scope\n", ""),
        ("0::/user.slice/user-1001.slice/user@1001.service/system.slice/mine.service\n", ""),
    ],
)
def test_the_service_in_a_cgroup_path(cgroups, service):
    assert service_of_cgroup(cgroups) == service


@pytest.mark.parametrize("job", ["7", ENDED.sluid])
def test_the_cgroup_proves_it_whatever_the_uid_name_or_other_jobs(job):
    process = holder(job=job, uid=0, name="Xorg")
    assert standing(process, recorded=[Tenant("8", 0, 10.0, uuids=("GPU-a",))]) == (Standing.OWN, "7")


def test_the_cgroup_of_an_earlier_job_is_named_but_is_no_proof():
    assert standing(holder(job="5")) == (Standing.STRAY, "5")


def test_a_live_jobs_process_is_a_sharer_or_a_guest():
    assert standing(holder(job="8"), recorded=[Tenant("8", ALICE, uuids=("GPU-a",))]) == (Standing.SHARER, "8")
    assert standing(holder(job="8"), recorded=[Tenant("8", ALICE, uuids=("GPU-b",))]) == (Standing.GUEST, "8")


def test_a_job_without_gpus_is_known_by_its_slurmstepd():
    assert standing(holder(parent=20), STEP, steps={20: "8"}) == (Standing.GUEST, "8")
    sluid = "s0000000000001"
    assert standing(holder(job=sluid), STEP._replace(job=sluid), steps={20: "8"}) == (Standing.GUEST, "8")


@pytest.mark.parametrize(("uid", "expected"), [(ALICE, (Standing.DOUBTFUL, "8")), (BOB, (Standing.OWN, "7"))])
def test_an_orphan_is_ours_unless_its_user_has_another_job(uid, expected):
    assert standing(holder(), STEP, Process(21, "bash", uid, 20, 51.0), steps={20: "8"}) == expected


def test_a_live_job_of_unknown_owner_stops_the_kill():
    assert standing(holder(), STEP, steps={20: "8"})[0] is Standing.DOUBTFUL


def test_a_job_that_started_later_excuses_nothing():
    assert standing(holder(), recorded=[Tenant("8", ALICE, 200.0)]) == (Standing.STRAY, "")


@pytest.mark.parametrize("fields", [{"uid": BOB}, {"started": 99.0}, {"uid": 0}, {"uid": BOB, "name": "Xorg"}])
def test_strays(fields):
    assert standing(holder(**fields)) == (Standing.STRAY, "")


def test_a_root_container_on_a_shared_gpu_is_taken_for_the_sharers():
    assert standing(holder(uid=0), recorded=[Tenant("8", BOB, uuids=("GPU-a",))]) == (Standing.SHARER, "8")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"uid": 0, "name": "Xorg"}, Standing.SYSTEM),
        ({"uid": 998, "service": "exporter.service"}, Standing.SYSTEM),
        ({"uid": 0, "service": "slurmd.service"}, Standing.STRAY),
        ({"uid": 0, "service": "sshd.service"}, Standing.STRAY),
        ({"name": "nvidia-cuda-mps", "parent": 30}, Standing.SYSTEM),
        ({"name": "nvidia-cuda-mps"}, Standing.OWN),
    ],
)
def test_system_daemons(fields, expected):
    assert standing(holder(**fields), Process(30, "nvidia-cuda-mps", 0, 1, 5.0))[0] is expected
