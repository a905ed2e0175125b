import contextlib
import getpass
import os

import pytest

from tests.sched import Sched, run_job


@pytest.mark.parametrize("private", [False, True])
def test_owners_read_what_is_published_within_private_data(start_sandbox, tmp_path, private):
    cluster = start_sandbox(hooks=False, slurm_conf={"PrivateData": "jobs"} if private else {})
    published = tmp_path / "published"
    with contextlib.closing(Sched(cluster, tmp_path, "commands")) as sched:
        sched.configure(publish_dir=str(published))
        run_job(cluster, "--gpus=v100:8")
        job = cluster.submit("--gpus=v100:1")
        uids = [os.getuid()]
        if os.getuid() == 0:
            cluster.submit("--gpus=v100:1", "--uid=daemon", "--export=NONE")
            uids.append(1)
        sched.once()
        files = [(published / f"jobs-{uid}.json").stat() for uid in uids]
        assert [(file.st_uid, file.st_mode & 0o777) for file in files] == [
            (uid, 0o400) if private else (os.getuid(), 0o644) for uid in uids
        ]
        assert getpass.getuser() not in "".join(path.read_text() for path in published.glob("jobs-1.json"))

        sched.configure(state_dir=str(tmp_path / "on-another-machine"))
        sched.env["SLURM_CONF"] = "/dev/null"
        assert f"number {len(uids)} for v100 GPUs" in sched("explain", job).stdout
        assert [entry["job_id"] for entry in sched.json("queue", "-j", job)["jobs"]] == [job]
