"""Trace readers, the simulation models and the report."""
