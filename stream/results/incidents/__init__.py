"""Incidents: one for each fault, scoped to the widest group whose members share it.

Callers use `monitor`, `codec` for evidence that crosses a network, and `ranking`.
"""
