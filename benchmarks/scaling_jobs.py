"""The rows of `benchmarks.scaling` that are not a command which ends by itself.

`python -m benchmarks.scaling_jobs NAME ARGUMENT...` runs one on the files in the current directory.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import busyhour
from busyhour.commands.shared.sources import build_polled_source
from busyhour.consumers.follow import Follower
from busyhour.consumers.kafka.messages import encode_records
from busyhour.consumers.kafka.publish import FollowingPublisher, Publisher
from busyhour.consumers.state_directory import lock_state_directory
from busyhour.consumers.viewer.view import View
from busyhour.live import LiveService
from busyhour.settings import load_settings
from busyhour.stream.records import Records


@contextmanager
def _start_follower(files: list[Path], **sections: Any) -> Iterator[Follower]:
    """Yield the follower of `serve --follow --state` after its first poll."""
    settings = load_settings(**sections)
    source, view = build_polled_source(files, settings), View(settings.viewer)
    source.poll_seconds = 0
    with TemporaryDirectory() as state, lock_state_directory(Path(state)) as directory:
        follower = Follower(source, LiveService(view, settings, directory))
        follower.poll()
        assert len(view.store)
        yield follower


def start_service() -> None:
    """Start `serve --follow` on a directory that holds the history."""
    with _start_follower([Path("history")], viewer={"groups": "groups.parquet"}):
        pass


def follow_directory() -> None:
    """Start `serve --follow` on a few files, and poll once for each later file."""
    with _start_follower([Path("exports")], viewer={"groups": "groups.parquet"}) as follower:
        for path in sorted(Path("later").iterdir()):
            path.move_into("exports")
            follower.poll()


def follow_prometheus(url: str, until: str, days: str) -> None:
    """Start `serve --follow` on the `days` up to `until` in the server at `url`."""
    source = {"url": url, "query": "load", "until": until, "history_days": days}
    with _start_follower([], prometheus=source):
        pass


class _DiscardingPublisher(Publisher):
    """Encodes the messages, and needs no broker."""

    def __init__(self) -> None:
        self.record_count = 0

    def send(self, records: Records, capacity: Any = None) -> None:
        """Encode `records` with `capacity`, and count them."""
        encode_records(records, capacity)
        self.record_count += len(records)


def read_for_publisher() -> None:
    """Read and encode the history as `publish --follow` does."""
    settings, publisher = load_settings(), _DiscardingPublisher()
    source = build_polled_source([Path("history")], settings)
    source.poll_seconds = 0
    Follower(source, FollowingPublisher(publisher, settings.model, None, print)).poll()
    assert publisher.record_count


def cross_validate() -> None:
    """Cross-validate the history over two windows."""
    assert len(busyhour.cross_validate("history/traffic.parquet", windows=2, step=6, horizon=6))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
