"""The leader where there is a mirror: the engine whose disk has the bucket's lease."""

from contextlib import AbstractContextManager

from onward.engine.assets.mirror.writer import MirrorWriter


class BucketLeader:
    """A `Leader` that leads only while its ledger holds all that the mirror does."""

    def __init__(self, writer: MirrorWriter) -> None:
        self._writer = writer

    def candidacy(self, engine: str, *, is_server: bool) -> AbstractContextManager[None]:
        return self._writer.allowed(is_server=is_server)

    @property
    def is_leading(self) -> bool:
        return self._writer.is_current

    def take_lead(self) -> bool:
        return self._writer.start()

    def still_leads(self) -> bool:
        """Tells whether the lead was kept. A restore counts as losing it, so all is read anew."""
        return not self._writer.take_restore() and self.is_leading
