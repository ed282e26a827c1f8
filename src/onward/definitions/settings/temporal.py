"""The setting `temporal`: how to reach the server that holds worker queues, and their names."""

from importlib.util import find_spec
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from onward.definitions.fields import AS_TYPED, Flag, Model, Text, Variable, matching

QUEUE_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
QUEUE_RULE = "use up to 100 letters, digits, '_', '-' and '.'"

Queue = Annotated[Text, matching(QUEUE_PATTERN, QUEUE_RULE)]


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    is_port = port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16
    if not (host and is_port) or set(host) & set("/@?# "):
        # What was given is left out, because it may hold a password.
        raise ValueError("give only a host and a port, as in temporal.example.com:7233")
    return address


class Temporal(Model):
    address: Annotated[Text, AfterValidator(_host_and_port)]
    namespace: Text = "default"
    api_key_env: Annotated[Variable, AS_TYPED] | None = None
    tls: Flag | None = None
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None
    server_name: Text | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give both certFile and keyFile, or neither")
        if self.tls is False and self._has_tls_details:
            raise ValueError("caFile, certFile and serverName need TLS; remove tls: false")
        return self

    @property
    def uses_tls(self) -> bool:
        return bool(self.api_key_env or self._has_tls_details) if self.tls is None else self.tls

    @property
    def _has_tls_details(self) -> bool:
        return bool(self.ca_file or self.cert_file or self.server_name)


def why_no_queues(temporal: Temporal | None) -> str | None:
    if temporal is None:
        return "a queue needs Temporal; add temporal: {address: HOST:PORT} to onward.yaml"
    if find_spec("temporalio") is None:
        return "a queue needs an extra; run: pip install 'onward[temporal]'"
    return None
