from slurm_gpu.cli.sched import main

main(prog_name="slurm-gpu-sched")
