"""What a request to the server can read and start, over its one connection to the ledger."""

from collections.abc import Callable, Sequence

from onward.engine.services import Services
from onward.engine.time_repairs import clock_trouble
from onward.engine.workspace import Workspace
from onward.project.accounts import Access
from onward.project.asset_reader import GLANCE_SECONDS, AssetReader, asset_news
from onward.project.asset_views import AssetNews
from onward.project.audit import AuditLog
from onward.project.downloads import Downloads
from onward.project.executions import Executions
from onward.project.health import can_write
from onward.project.history import History
from onward.project.inbox import Inbox
from onward.project.logs import index_logs
from onward.project.metrics import Metrics, read_metrics
from onward.project.overview import Overview, read_overview
from onward.project.pools import read_pools
from onward.project.project import Project
from onward.project.rare_views import LogIndex, Pool
from onward.project.reader import Detail
from onward.project.start import Started, StartRequest, queue_executions
from onward.project.workflows import Workflows


class OpenProject:
    """A project whose ledger is open for the length of one request.

    Its parts share that connection, and return plain values. It does not know who is asking: the
    front end checks the caller's role first, and names the actor wherever something is changed.
    """

    def __init__(
        self, workspace: Workspace, services: Services, on_queued: Callable[[], None]
    ) -> None:
        self._on_queued = on_queued
        self._workspace = workspace
        self._services = services
        self.name = workspace.folder.name
        self.downloads = Downloads(services.ledger, services.settings, services.state_dir)
        self.executions = Executions(services.ledger, self.downloads)
        self.workflows = Workflows(workspace, services.address, services.ledger)
        self.history = History(services.ledger)
        self.audit = AuditLog(services.ledger)
        self.inbox = Inbox(services.ledger)
        self.assets = AssetReader(workspace)
        self.assets_at_a_glance = AssetReader(workspace, GLANCE_SECONDS)

    def project(self, actor: str, *, with_steps: bool = True) -> Project:
        """Gives the public operations, each of which opens a connection of its own."""
        return Project(
            self._workspace, actor=actor, _detail=Detail.LEAN if with_steps else Detail.NO_STEPS
        )

    def access(self, actor: str = "") -> Access:
        return Access(self._services.ledger, self._services.address, actor)

    def start_many(self, requests: Sequence[StartRequest], actor: str) -> list[Started]:
        """Queues executions for the server's engine."""
        return queue_executions(self._workspace, requests, actor, Detail.LEAN)

    def wake_engine(self) -> None:
        """Has the server's engine look at once at what a request has committed."""
        self._on_queued()

    def pools(self) -> list[Pool]:
        return read_pools(self._services.ledger, self._services.settings.pools)

    def log_index(self, id: str, step: str | None) -> LogIndex:
        return index_logs(self._services, self.executions.full_id(id), step)

    def asset_news(self, after: int | None) -> AssetNews:
        return asset_news(self._services, after)

    def overview(self, rows: int) -> Overview:
        return read_overview(self._workspace, self._services.ledger, rows)

    def metrics(self) -> Metrics:
        return read_metrics(self._workspace, self._services.ledger)

    @property
    def is_held(self) -> bool:
        return self._services.ledger.is_behind_or_held()

    @property
    def is_clock_behind(self) -> bool:
        return bool(clock_trouble(self._services.ledger, self._services.clock.now()))

    def can_write(self) -> bool:
        return can_write(self._services.ledger)

    @property
    def has_assets(self) -> bool:
        return self._workspace.has_assets
