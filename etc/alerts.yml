groups:
  - name: slurm-gpu
    rules:
      - alert: SlurmGpuDaemonStalled
        expr: time() - slurm_gpu_sched_last_success_timestamp_seconds > 600 or absent(slurm_gpu_sched_round)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No scheduling round has succeeded for ten minutes
          description: Jobs still start, in Slurm's own order. See journalctl -u slurm-gpu-sched.
      - alert: SlurmGpuRoundsFailing
        expr: increase(slurm_gpu_sched_failed_rounds_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Rounds keep failing
          description: slurmctld does not answer, or the state folder cannot be written.
      - alert: SlurmGpuConfigRefused
        expr: slurm_gpu_sched_config_ok == 0
        labels: {severity: warning}
        annotations:
          summary: The daemon refused a new config and runs on the old one
          description: Run slurm-gpu-sched doctor --config-only.
      - alert: SlurmGpuLeftPaused
        expr: slurm_gpu_sched_paused == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The daemon has been paused for a day
          description: Run slurm-gpu-sched resume.
      - alert: SlurmGpuStrandedGpus
        expr: slurm_gpu_sched_stranded_gpus / slurm_gpu_sched_gpus > 0.2
        for: 2h
        labels: {severity: info}
        annotations:
          summary: A fifth of the {{ $labels.gpu_type }} GPUs in {{ $labels.pool }} are free but fit no waiting job
          description: Run slurm-gpu-sched status.
      - alert: SlurmGpuFault
        expr: slurm_gpu_health_gpu{health="fault"} == 1
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is faulty
          description: Run slurm-gpu-health check on the node for the reason and the next step.
      - alert: SlurmGpuUnchecked
        expr: slurm_gpu_health_gpu{health="unchecked"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} cannot be checked
          description: Run slurm-gpu-health check on the node.
      - alert: SlurmGpuNodeSilent
        expr: time() - slurm_gpu_health_last_check_timestamp_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} has not been checked for an hour
          description: Run slurm-gpu-sched doctor.
