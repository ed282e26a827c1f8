"""Putting the web application together from its routes."""

import socket
import threading
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.staticfiles import StaticFiles

from onward.project.server import Server
from onward.web import errors, monitoring, webhooks
from onward.web.api import assets, audit, executions, ledger, workflows
from onward.web.api.replies import refuse_unknown_parameters
from onward.web.auth import AppState
from onward.web.clients import WebServer
from onward.web.console import accounts, asset_requests, bulk, events, inbox, interventions, users
from onward.web.console import assets as asset_pages
from onward.web.console import audit as audit_page
from onward.web.console import executions as execution_pages
from onward.web.console import overview as overview_pages
from onward.web.console import workflows as workflow_pages
from onward.web.middleware import Guard
from onward.web.repeats import Repeats
from onward.web.tabs import Tabs
from onward.web.throttle import Throttle

_API = (executions, workflows, assets, audit, ledger)
_CONSOLE = (
    overview_pages,
    execution_pages,
    interventions,
    bulk,
    workflow_pages,
    asset_pages,
    asset_requests,
    inbox,
    audit_page,
    accounts,
    users,
    events,
)


def web_server(server: Server, bound: socket.socket, stopped: threading.Event) -> WebServer:
    app = FastAPI(
        title="Onward",
        version=version("onward"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both would load from another host
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.shared = AppState(server, Throttle(), Tabs(server, stopped))
    strict = [Depends(refuse_unknown_parameters)]
    for module in _API:
        app.include_router(
            module.router, prefix="/api/v1", dependencies=strict, responses=errors.RESPONSES
        )
    app.include_router(webhooks.router, responses=errors.RESPONSES)
    for module in (monitoring, *_CONSOLE):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    errors.answer_errors(app)
    config = uvicorn.Config(
        Guard(Repeats(app), server.max_webhook_bytes),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
    )
    return WebServer(config, bound)
