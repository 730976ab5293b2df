"""Process-level parts of a service: logging, health probes and the listening socket."""
