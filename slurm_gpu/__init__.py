"""GPU health hooks, a scheduler daemon and a simulator for Slurm."""
