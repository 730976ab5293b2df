"""State updates for a new hour, a correction or a level shift."""
