"""Hours, local time and special days."""
