"""Handles required offsets that retention has deleted."""

import logging

from busyhour.consumers.kafka.clients.interface import Partition
from busyhour.stream.errors import InputError, Setting

log = logging.getLogger(__name__)


def resolve_start_offset(
    partition: Partition, required_offset: int, earliest_offset: int, accept_gap: bool
) -> int:
    """Return the offset to read from, or raise InputError if required records are deleted.

    Args:
        partition: The partition, for messages.
        required_offset: The first unprocessed offset.
        earliest_offset: The partition's log start offset.
        accept_gap: Whether to skip deleted records with a warning instead of raising.
    """
    if earliest_offset <= required_offset:
        return required_offset
    gap = f"retention has removed offsets {required_offset} to {earliest_offset - 1} of {partition}"
    if not accept_gap:
        raise InputError(
            t"{gap}, which are required: run once with {Setting('accept_gap')} to skip them"
        )
    log.warning("%s; skipping them", gap)
    return earliest_offset
