#!/usr/bin/env python3
"""A stand-in shop. It notes every refund in refunds.txt, repeats included."""

import json
import os
import sys
from pathlib import Path

ORDERS = {"A-1": "delivered", "A-2": "lost"}
REFUNDS = Path("refunds.txt")

command, order = sys.argv[1:]
key, receipt = os.environ["ONWARD_IDEMPOTENCY_KEY"], f"refund of {order}"
refunds = [line.split() for line in REFUNDS.read_text().splitlines()] if REFUNDS.exists() else []

if command == "was-refunded":
    print(json.dumps({"done": [order, key] in refunds, "output": receipt}))
elif order not in ORDERS:
    sys.exit(f"there is no order {order}")
elif command == "look-up":
    print("refunded" if any(paid == order for paid, _ in refunds) else ORDERS[order])
else:
    with REFUNDS.open("a") as file:
        print(order, key, file=file)
    print(receipt)
