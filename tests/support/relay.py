"""A network between Onward and a server on loopback, which a test can cut."""

import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    """The way to a server. `stop` drops every connection, and each new one until `start`."""

    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = set()
        self._is_up = True
        self.port = self._listener.getsockname()[1]
        self.cut_after = []  # once clients have sent these in turn, the last gets no reply
        self.stops_at_cut = False
        self.bytes_received = 0  # from clients
        self.turned_away = 0  # connections
        threading.Thread(target=self._accept, daemon=True).start()

    def stop(self):
        self._is_up = False
        _hang_up(*self._open)

    def start(self):
        self._is_up = True

    @contextmanager
    def outage(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def close(self):
        self.stop()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        self._open.add(client)
        with client, suppress(OSError):
            if self._is_up:
                with socket.create_connection(("127.0.0.1", self._port)) as server:
                    for end in (client, server):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    back = threading.Thread(target=self._copy, args=[server, client], daemon=True)
                    back.start()
                    self._copy(client, server, is_counted=True)
                    back.join()
            else:
                self.turned_away += 1
                _hang_up(client)
        self._open.discard(client)

    def _copy(self, source, target, is_counted=False):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes_received += len(data) * is_counted
                if is_counted and self.cut_after and self.cut_after[0] in data:
                    del self.cut_after[0]
                    if not self.cut_after:
                        _hang_up(source)
                        target.sendall(data)
                        if self.stops_at_cut:
                            self.stop()
                        break
                target.sendall(data)
        _hang_up(source, target)


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
