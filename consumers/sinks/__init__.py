"""Where the engine's results go: the sink interface, and tables in files."""
