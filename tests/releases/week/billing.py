import onward


@onward.step(pool="bank")
def charge(customer):
    with open("charges", "a") as bank:
        bank.write(f"charge {customer}\n")
    return customer.upper()


def bill():
    first = charge("ann")
    onward.approval("Go on?")
    return [first, charge("bert")]
