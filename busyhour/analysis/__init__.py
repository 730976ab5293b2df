"""Batch analyses for the `cluster`, `backtest` and `plan` commands."""
