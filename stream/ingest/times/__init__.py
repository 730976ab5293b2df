"""Event-time handling: grid alignment, timestamp validation, quarantine and the watermark."""
