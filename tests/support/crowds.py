"""Many clients at once, on loopback, and a server with few descriptors."""

import asyncio
import resource
from urllib.parse import urlsplit


def few_descriptors():
    """For `preexec_fn`."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def allow_many_descriptors():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))


def endpoint(address):
    parts = urlsplit(address)
    return parts.hostname, parts.port


def request(path, secret, body=None):
    method, body = ("GET", "") if body is None else ("POST", body)
    return (
        f"{method} {path} HTTP/1.1\r\nHost: onward\r\nAuthorization: Bearer {secret}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def at_once(address, requests):
    """Connects all, then sends all, and returns the head of each reply in small letters."""

    async def ask(reader, writer, request):
        writer.write(request)
        return (await reader.readuntil(b"\r\n\r\n")).decode().lower()

    async def ask_all():
        opening = (asyncio.open_connection(*endpoint(address)) for _ in requests)
        streams = await asyncio.gather(*opening)
        try:
            asking = (ask(*pair, one) for pair, one in zip(streams, requests, strict=True))
            return await asyncio.wait_for(asyncio.gather(*asking), 120)
        finally:
            for _, writer in streams:
                writer.close()

    allow_many_descriptors()
    return asyncio.run(ask_all())


def status(head):
    return int(head.split()[1])
