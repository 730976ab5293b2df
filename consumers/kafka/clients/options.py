"""Translates user-supplied client options, such as TLS and SASL, for either library."""

import ssl
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from busyhour.stream.errors import InputError

Option = str | bool | int | float

# Options whose names differ between the libraries by more than their separator.
_LIBRDKAFKA_NAMES = {
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
    "sasl_mechanism": "sasl.mechanisms",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_password": "ssl.key.password",
    "ssl_crlfile": "ssl.crl.location",
    "ssl_ciphers": "ssl.cipher.suites",
    "ssl_check_hostname": "ssl.endpoint.identification.algorithm",
}
_KAFKA_PYTHON_NAMES = {
    librdkafka_name.replace(".", "_"): python_name
    for python_name, librdkafka_name in _LIBRDKAFKA_NAMES.items()
}
_HOSTNAME_CHECKS = {"https": True, "none": False, "": False}
_VERIFY_OPTION = "enable_ssl_certificate_verification"
_RESERVED_OPTIONS = {
    "acks",
    "allow_auto_create_topics",
    "auto_offset_reset",
    "bootstrap_servers",
    "enable_auto_commit",
    "enable_idempotence",
    "group_id",
    "group_protocol",
    "isolation_level",
    "partition_assignment_strategy",
    "partitioner",
    "transactional_id",
}


def to_kafka_python_options(options: Mapping[str, Option]) -> dict[str, object]:
    """Return `options` with kafka-python's names, and its TLS options as an `ssl_context`."""
    normalized = _normalize_options(options)
    if "SSL" not in str(normalized.get("security_protocol")):
        return {**normalized}
    try:
        context = _build_tls_context(normalized)
    except OSError as error:
        raise InputError(f"kafka.options: cannot use the TLS files or ciphers: {error}") from None
    return {**normalized, "ssl_context": context}


def to_librdkafka_options(options: Mapping[str, Option]) -> dict[str, Option]:
    """Return `options` with librdkafka's names and values."""
    normalized = _normalize_options(options)
    if "ssl_check_hostname" in normalized:
        normalized["ssl_check_hostname"] = "https" if normalized["ssl_check_hostname"] else "none"
    return {
        _LIBRDKAFKA_NAMES.get(name, name.replace("_", ".")): normalized[name] for name in normalized
    }


def coerce_option(name: str, value: object, option_type: type) -> Option:
    """Convert `value`, which may be text from the environment, to `option_type`.

    Raise an InputError that names the option `name` if the conversion fails.
    """
    try:
        converted: Option = TypeAdapter(option_type).validate_python(value)
    except ValidationError:
        raise InputError(f"kafka.options: {name} must be of type {option_type.__name__}") from None
    return converted


def _normalize_options(options: Mapping[str, Option]) -> dict[str, Option]:
    """Return `options` with kafka-python's names and values, and reject reserved options."""
    normalized: dict[str, Option] = {}
    for configured_name, value in options.items():
        name = configured_name.lower().replace(".", "_")
        if (name := _KAFKA_PYTHON_NAMES.get(name, name)) in _RESERVED_OPTIONS:
            raise InputError(f"kafka.options: Busyhour sets {name} itself; remove it")
        if name in ("security_protocol", "sasl_mechanism"):
            value = str(value).upper()
        elif name in ("ssl_check_hostname", _VERIFY_OPTION):
            value = coerce_option(
                configured_name, _HOSTNAME_CHECKS.get(str(value).lower(), value), bool
            )
        normalized[name] = value
    return normalized


def _build_tls_context(options: dict[str, Option]) -> ssl.SSLContext:
    """Pop the TLS entries of `options`, and return a context built from them.

    The context that kafka-python builds ignores the cipher list and fails on CRLs.
    """

    def pop_option(name: str) -> str | None:
        return str(options.pop(name, "")) or None

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    verify = options.pop(_VERIFY_OPTION, True)
    context.check_hostname = bool(options.pop("ssl_check_hostname", True) and verify)
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    location, ca_pem = pop_option("ssl_cafile"), pop_option("ssl_ca_pem")
    if location and Path(location).is_dir():
        context.load_verify_locations(None, location, ca_pem)
    elif ca_pem or location not in (None, "probe"):  # "probe" selects the system CA store
        context.load_verify_locations(location, None, ca_pem)
    else:
        context.load_default_certs()
    if certificate := pop_option("ssl_certfile"):
        context.load_cert_chain(
            certificate, pop_option("ssl_keyfile"), pop_option("ssl_password") or ""
        )
    if crl_file := pop_option("ssl_crlfile"):
        context.load_verify_locations(crl_file)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if ciphers := pop_option("ssl_ciphers"):
        context.set_ciphers(ciphers)
    return context
