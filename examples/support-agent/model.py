"""A stand-in chat model that follows a fixed rule, so that the example needs no account."""

import argparse
import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer


def answer(messages):
    if not (order := re.search(r"A-\d+", messages[1]["content"])):
        return {"content": "What is your order's number?"}
    if messages[-1]["role"] == "user":
        return call("find-order", order[0])
    match json.loads(messages[-1]["content"]):
        case {"state": "lost"}:
            return call("refund", order[0])
        case {"state": state}:
            return {"content": f"Your order is {state}."}
        case {"receipt": _}:
            return {"content": "Your order was lost, so we have refunded it."}
    return {"content": "A colleague will write to you."}


def call(tool, order):
    function = {"name": tool, "arguments": json.dumps({"order": order})}
    return {"tool_calls": [{"id": tool, "type": "function", "function": function}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **answer(request["messages"])}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8743)
    with HTTPServer(("127.0.0.1", parser.parse_args().port), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
