"""The forecast stage: the regimes' SVRs and the prediction bands, trained online."""
