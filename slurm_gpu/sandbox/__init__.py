"""A private real Slurm on this machine."""
