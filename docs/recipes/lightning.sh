#!/bin/bash
#SBATCH --gpus=1
#SBATCH --job-name=train
#SBATCH --comment="gpu-sched: preempt signal=USR1 grace=60"

# On USR1 Lightning saves and requeues itself, and on the next start it loads that checkpoint. It must run under srun.
srun python "$@"
