"""The components of a projection: level, shifts, growth, season, and the regimes that pool them."""
