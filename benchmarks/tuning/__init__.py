"""The ablation harness: scores variants of the forecasting model without recompiling it."""
