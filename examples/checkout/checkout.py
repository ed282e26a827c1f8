"""Prices some orders, asks a person, and charges each once. The bank is the file charges.txt."""

from pathlib import Path

import onward

BANK = Path("charges.txt")


@onward.step(idempotent=True, retry={"maxAttempts": 3})
def price(order: str) -> int:
    return 100 * len(order)


def was_charged(order: str, cents: int) -> dict[str, object]:
    reference = onward.context().idempotency_key
    return {"done": BANK.exists() and reference in BANK.read_text(), "output": reference}


@onward.step(verify=was_charged)
def charge(order: str, cents: int) -> str:
    reference = onward.context().idempotency_key
    with BANK.open("a") as bank:
        bank.write(f"{order}\t{cents}\t{reference}\n")
    return reference


@onward.flow(recovery={"autoResumeOnRestart": True, "policy": "RESUME_UNLESS_IN_DOUBT"})
def checkout(orders: list[str]) -> list[str]:
    prices = [price.start(order) for order in orders]  # side by side
    onward.approval(f"Charge {len(orders)} orders?")
    return [charge(order, call.result()) for order, call in zip(orders, prices, strict=True)]


if __name__ == "__main__":
    project = onward.Project(Path(__file__).parent)
    execution = project.run(checkout, {"orders": ["tea", "coffee"]}, id="today")
    print(execution.status, execution.outputs.get("result", ""))
