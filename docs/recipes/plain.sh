#!/bin/bash
#SBATCH --gpus=1
#SBATCH --comment="gpu-sched: preempt signal=USR1 to=batch grace=10"

checkpoint=step-$SLURM_JOB_ID
step=$(cat "$checkpoint" 2>/dev/null || echo 0)
echo "starting from step $step"

# Save on the warning, then carry on: the job is requeued when its grace time ends.
trap 'echo "$step" > "$checkpoint.new" && mv "$checkpoint.new" "$checkpoint"' USR1

while [ "$step" -lt "${STEPS:-1000}" ]; do
    sleep 1 & # your work; in the background, because a shell runs no trap while a command is in the foreground
    until wait $!; do kill -0 $! 2>/dev/null || break; done
    step=$((step + 1))
done
echo "finished step $step"
