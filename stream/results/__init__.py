"""Results derived from forecasts and alarms. Each is computed here once, for every front end."""
