"""Support vector regression, online and clustered."""
