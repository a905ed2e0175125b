"""GPU probes, the rules that judge their readings, and the hooks that act on the findings."""
