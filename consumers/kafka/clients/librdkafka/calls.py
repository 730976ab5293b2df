"""Error translation for confluent-kafka calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    KafkaError,
    KafkaException,
)

from busyhour.consumers.kafka.clients.interface import (
    REQUEST_TIMEOUT_SECONDS,
    KafkaFault,
)
from busyhour.stream.errors import InputError

OPERATOR_ERRORS = {
    KafkaError._AUTHENTICATION,
    KafkaError._INVALID_ARG,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


def to_exception(error: KafkaError) -> Exception:
    """Return an InputError if the operator must fix `error`, and otherwise a KafkaFault."""
    if error.code() in OPERATOR_ERRORS:
        return InputError(f"Kafka rejected the request: {error.str()}")
    return KafkaFault(error.str())


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert library errors to InputError or KafkaFault."""
    try:
        yield
    except KafkaException as error:
        raise to_exception(error.args[0]) from None
    except (BufferError, TimeoutError) as error:
        raise KafkaFault(str(error) or "the Kafka request timed out") from None
    except SystemError as error:
        # The library raises a fatal error as SystemError if a callback is pending.
        raise KafkaFault(str(error.__cause__ or error)) from None


def get_result_or_none(future: Any, ignored_code: int) -> Any:
    """Return the result of `future`, or None if it failed with `ignored_code`."""
    error = future.exception(REQUEST_TIMEOUT_SECONDS)
    return None if error and error.args[0].code() == ignored_code else future.result()
