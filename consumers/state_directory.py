"""An engine's state on disk, so that each run resumes from the previous one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from busyhour.consumers.closed_alarms import MAX_STORED_ALARMS
from busyhour.consumers.engine import Engine
from busyhour.consumers.sinks.tables import replace_atomically
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings
from busyhour.stream.snapshot import read_settings
from busyhour.stream.state.container import iter_chunks

SNAPSHOT_FILENAME = "shard.snapshot"
_RESET_HINT = "\nTo start with no state, move or delete that file."


def load_engine(
    path: Path,
    model: ModelSettings | None = None,
    relearn: bool = False,
    max_closed_alarms: int | None = MAX_STORED_ALARMS,
) -> Engine:
    """Return the engine in the snapshot file or state directory `path`.

    `model`, `relearn` and `max_closed_alarms` are as in `Engine.load_snapshot`.
    """
    path = path / SNAPSHOT_FILENAME if path.is_dir() else path
    with _open_snapshot(path) as chunks:
        return Engine.load_snapshot(chunks, model, relearn, max_closed_alarms)


@contextmanager
def _open_snapshot(path: Path, hint: str = "") -> Iterator[Iterator[bytes]]:
    """Yield the chunks of the file `path`. Add the path and `hint` to any error."""
    try:
        with path.open("rb") as file:
            yield iter_chunks(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}{hint}") from None
    except InputError as error:
        raise InputError(t"{path}: {error}{hint}") from None


def write_snapshot(engine: Engine, path: Path) -> None:
    """Write the snapshot of `engine` to the file `path`."""
    with path.open("wb") as file:
        file.writelines(engine.dump_snapshot())


class StateDirectory:
    """The locked state directory `directory`. Its snapshot is replaced when `on_success` closes."""

    def __init__(self, directory: Path, on_success: ExitStack) -> None:
        self._path = directory / SNAPSHOT_FILENAME
        self._on_success = on_success

    def open(self, model: ModelSettings, relearn: bool, bounded: bool = False) -> Engine:
        """Return the stored engine, or a new one.

        Args:
            model: The settings to continue under.
            relearn: Whether a change of settings may have the model learned again from history.
            bounded: Whether to retain in memory only as many closed alarms as are stored.
        """
        max_closed_alarms = MAX_STORED_ALARMS if bounded else None
        if not self._path.exists():
            engine = Engine(model, max_closed_alarms)
            engine.track_incidents()
            return engine
        with _open_snapshot(self._path, _RESET_HINT) as chunks:
            return Engine.load_snapshot(chunks, model, relearn, max_closed_alarms)

    def complete_settings(self, model: ModelSettings) -> ModelSettings:
        """Return `model` with the stored step and measures, where it leaves them out."""
        if not self._path.exists():
            return model
        with _open_snapshot(self._path, _RESET_HINT) as chunks:
            return read_settings(chunks, model)

    def save(self, engine: Engine) -> None:
        """Write `engine` as it is now. It replaces the stored one only if the run succeeds."""
        engine.retire_idle_series()
        write_snapshot(engine, self._on_success.enter_context(replace_atomically(self._path)))

    def commit(self, engine: Engine) -> None:
        """Replace the stored engine with `engine` now."""
        with replace_atomically(self._path) as temporary:
            write_snapshot(engine, temporary)


@contextmanager
def lock_state_directory(directory: Path) -> Iterator[StateDirectory]:
    """Lock `directory`: of two concurrent runs, one would overwrite what the other learned."""
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(directory / "lock", blocking=False))
        except Timeout:
            raise InputError(f"another run is using {directory}: wait until it exits") from None
        except OSError as error:
            raise InputError(f"cannot store state in {directory}: {error.strerror}") from None
        for partial_file in directory.glob(f".{SNAPSHOT_FILENAME}.*.partial"):
            partial_file.unlink()
        yield StateDirectory(directory, stack)
