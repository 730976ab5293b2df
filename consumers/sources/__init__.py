"""Sources of traffic: readers of files and frames."""
