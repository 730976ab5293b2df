"""The tracker: a deterministic state machine that turns steps of evidence into incidents."""
