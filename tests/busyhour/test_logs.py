import json
import logging

from busyhour.commands.shared.terminal import format_flag
from busyhour.process.logs import LogFormatter
from busyhour.stream.errors import InputError, Setting


def test_formatter_renders_settings_in_message_arguments_and_fields():
    hint = t"set {Setting('counter', 64)}"
    records = [
        {"msg": hint},
        {"msg": "%s", "args": (hint,)},
        {"msg": "%s", "args": (InputError(hint),)},
    ]
    for fields in records:
        record = logging.makeLogRecord({"levelname": "WARNING", "detail": hint, **fields})
        event = json.loads(LogFormatter(False, format_flag).format(record))
        assert event["message"] == event["detail"] == "set --counter 64"
