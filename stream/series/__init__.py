"""The series stage: per-series history, profiles, candidates, level and holiday effects."""
