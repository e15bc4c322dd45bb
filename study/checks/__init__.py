"""Dry runs before a study starts: faults in users' code, divergence, the estimate and the doctor."""
