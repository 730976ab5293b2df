"""Timeouts and error translation for kafka-python calls."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from kafka import errors

from busyhour.consumers.kafka.clients import interface
from busyhour.consumers.kafka.clients.interface import KafkaFault
from busyhour.consumers.kafka.clients.timeouts import run_with_timeout
from busyhour.stream.errors import InputError

REQUEST_TIMEOUT_MS = int(interface.REQUEST_TIMEOUT_SECONDS * 1000)
# confluent-kafka reads offset metadata as a C string, and overruns one without a terminator.
METADATA_TERMINATOR = "\0"
_OPERATOR_ERRORS = (
    errors.AuthorizationError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert library errors to InputError if the operator must fix them, else to KafkaFault."""
    try:
        yield
    except _OPERATOR_ERRORS as error:
        raise InputError(f"Kafka rejected the request: {error}") from None
    except (errors.KafkaError, OSError) as error:
        raise KafkaFault(str(error) or "the Kafka request timed out") from error


def call_with_timeout[Result](
    call: Callable[[], Result], timeout_seconds: float = interface.REQUEST_TIMEOUT_SECONDS
) -> Result:
    """Return the result of `call` within `timeout_seconds`, with its errors translated."""
    with translate_errors():
        return run_with_timeout(timeout_seconds, call)


@contextmanager
def propagate_login_errors() -> Iterator[None]:
    """Raise InputError for an authentication failure during bootstrap, which is only logged."""
    log_buffer = BufferingHandler(capacity=10_000)
    logging.getLogger("kafka").addHandler(log_buffer)
    try:
        yield
    except KafkaFault:
        causes = (cause for record in log_buffer.buffer for cause in record.args or ())
        with translate_errors():
            if login_error := next((c for c in causes if isinstance(c, _OPERATOR_ERRORS)), None):
                raise login_error from None
        raise
    finally:
        logging.getLogger("kafka").removeHandler(log_buffer)
