#!/usr/bin/env python3
"""A stand-in stock room, bank and carrier. Each thing that they do is a line in books.txt.

shop.py reserve | release          drops a request whose key it has seen
shop.py charge | refund ID         does it each time that it is asked
shop.py ship ID                    likewise, and fails while the file carrier-down exists
shop.py look-up                    whether anything was done with this key, as a `verify` answers
"""

import json
import os
import sys
from pathlib import Path

BOOKS = Path("books.txt")


def main(action, about="-"):
    key = os.environ["ONWARD_IDEMPOTENCY_KEY"]
    lines = [line.split("\t") for line in BOOKS.read_text().splitlines()] if BOOKS.exists() else []
    known = next((line[0] for line in lines if line[-1] == key), None)
    if action == "look-up":
        return json.dumps({"done": known is not None, "output": known})
    is_stock = action in ("reserve", "release")
    if is_stock and known:
        return "done"
    if action == "ship" and Path("carrier-down").exists():
        sys.exit("The carrier takes no parcels today.")
    entry = f"{action}-{len(lines) + 1}"
    with BOOKS.open("a") as books:
        books.write(f"{entry}\t{about}\t{os.environ['ORDER']}\t{key}\n")
    return "done" if is_stock else entry


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
