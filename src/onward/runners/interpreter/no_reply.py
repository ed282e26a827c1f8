"""Telling from an exception that a request may have gone out, and no answer came back.

Classes go by name, so that no library is imported. Most clients wrap an error of the socket, and
so need no name of their own here.
"""

_NEVER_SENT = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),  # httpx, requests
    *("ConnectTimeoutError", "ConnectionTimeoutError"),  # urllib3, aiohttp
}
_NO_REPLY = {
    *("TimeoutError", "ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError"),
    *("SSLEOFError", "IncompleteRead", "IncompleteReadError", "SMTPServerDisconnected"),
    "TimeoutExpired",  # subprocess
    *("TimeoutException", "ReadError", "WriteError", "RemoteProtocolError"),  # httpx
    *("ServerDisconnectedError", "ClientPayloadError"),  # aiohttp
}
_OF_DATABASES = ("server closed the connection", "Lost connection to")  # PostgreSQL, MySQL


def got_no_reply(error: BaseException) -> bool:
    """Looks at all that led to the error too, even what `raise … from None` hides."""
    chain, seen = [error], set[int]()
    for link in chain:
        names = {kind.__name__ for kind in type(link).__mro__}
        if id(link) in seen or names & _NEVER_SENT:
            continue
        seen.add(id(link))
        is_of_database = "OperationalError" in names
        if names & _NO_REPLY or (is_of_database and any(w in str(link) for w in _OF_DATABASES)):
            return True
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        behind = (link.__cause__, link.__context__, *link.args, *members)
        chain += (one for one in behind if isinstance(one, BaseException))
    return False
