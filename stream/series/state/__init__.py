"""The per-series arrays: history, weekly loads and learned state."""
