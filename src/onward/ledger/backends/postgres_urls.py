"""Reading a PostgreSQL URL, with no part of a password in any message."""

import re
from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from onward.errors import Refused

_FORM = "write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
# A server that has vanished is noticed in seconds, not in the system's quarter of an hour.
_DEFAULTS = {
    "application_name": "onward",
    "connect_timeout": 10,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}


def parameters_in(url: str) -> dict[str, Any]:
    if "${" in url:
        raise Refused("database: ${…} is not expanded here; set ONWARD_DATABASE_URL instead")
    credentials = url.partition("://")[2].rpartition("@")[0]
    if re.search("[@/]", credentials):  # the rest of the password would be taken for a host
        raise Refused("database: in a user name or password, write @ as %40 and / as %2F")
    try:
        given = conninfo_to_dict(url)
    except ProgrammingError:
        raise Refused(
            f"database: the URL has an unknown parameter, or a space or % to encode; {_FORM}"
        ) from None
    if not re.fullmatch("[0-9,]*", str(given.get("port", ""))):
        raise Refused(f"database: the URL's port is not a number; {_FORM}")
    return {**_DEFAULTS, **given, "client_encoding": "UTF8"}


def name_of(parameters: dict[str, Any]) -> str:
    port = f":{parameters['port']}" if "port" in parameters else ""
    return f"postgresql://{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"
