"""A real Caddy on loopback, as a reverse proxy."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import trustme
from harness import until


@contextmanager
def caddy(folder, port, upstream, *handlers, has_tls=False):
    if not (program := shutil.which("caddy")):
        pytest.skip("needs caddy")
    proxy = {"handler": "reverse_proxy", "upstreams": [{"dial": f"127.0.0.1:{upstream}"}]}
    server = {
        "listen": [f"127.0.0.1:{port}"],
        "routes": [{"handle": [*handlers, proxy]}],
        "automatic_https": {"disable": True},
        "protocols": ["h1", "h2"],
    }
    apps = {"http": {"servers": {"a": server}}}
    if has_tls:
        pem = str(folder / "caddy.pem")
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        apps["tls"] = {"certificates": {"load_files": [{"certificate": pem, "key": pem}]}}
        server["tls_connection_policies"] = [{}]
    (folder / "caddy.json").write_text(json.dumps({"admin": {"disabled": True}, "apps": apps}))
    argv = [program, "run", "--config", folder / "caddy.json"]
    with (log := folder / "caddy.log").open("w") as file:
        process = subprocess.Popen(argv, env={"HOME": str(folder)}, stderr=file)
    try:
        until(lambda: "serving initial configuration" in log.read_text(), "Caddy")
        yield
    finally:
        process.kill()
        process.wait()
