"""Per-series patterns: profiles, candidates, growth, holidays and days off."""
