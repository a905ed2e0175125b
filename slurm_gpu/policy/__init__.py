"""Scheduling decisions. Pure: no I/O and no clock, so the daemon and the simulator run the same code."""
