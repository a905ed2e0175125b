"""On USR2 submitit pickles the callable as it stands and requeues the job."""

import os
import time

import submitit


class Count(submitit.helpers.Checkpointable):
    step = 0

    def __call__(self, steps):
        print(f"starting from step {self.step}", flush=True)
        while self.step < steps:
            time.sleep(1)
            self.step += 1
        print(f"finished step {self.step}", flush=True)


# submitit counts a preemption near the time limit as a timeout, and gives up after this many of those.
executor = submitit.AutoExecutor(folder="logs", cluster="slurm", slurm_max_num_timeout=10)
executor.update_parameters(gpus_per_node=1, timeout_min=60, slurm_comment="gpu-sched: preempt signal=USR2 grace=60")
print(executor.submit(Count(), int(os.environ.get("STEPS", 1000))).job_id)
