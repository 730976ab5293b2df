"""The [viewer] section of the settings."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class ViewerSettings(BaseModel):
    """The settings of `busyhour serve` and `busyhour demo`; see docs/settings.md."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    listen: str = "127.0.0.1:8050"
    """The address to serve on."""
    token: SecretStr | None = None
    token_file: Path | None = None
    """A file with the access token, which is required beyond loopback."""
    groups: Path | None = None
    """A table of series_id and a column for each group level, such as site."""
    history_hours: int = Field(168, ge=24, le=24 * 366)
    """Past hours to retain of each series."""
    memory_mb: int = Field(3072, ge=1)
    """The memory limit for series."""
    silent_after_hours: int = Field(2, ge=2, le=23)
    at_risk_chance: float = Field(0.25, ge=0.05, le=1)
