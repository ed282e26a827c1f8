"""What comes of a person's request to sync several assets."""

from collections.abc import Collection

from onward.rules.assets.explain import first_few
from onward.rules.assets.state import AssetsState


def unsyncable(state: AssetsState, names: Collection[str]) -> dict[str, str]:
    """Returns the assets that a sync of all these would pass over, each with the reason."""
    asked, may_mend, passed_over = set(names), set[str](), {}
    for name, asset in state.graph.assets.items():
        record = state.records[name]
        blockers = [above for above in state.blockers[name] if above not in may_mend]
        if name not in asked:
            if not blockers and (record.request or not asset.has_checks):
                may_mend.add(name)
        elif record.suspension and asset.has_sync:
            passed_over[name] = f"it is suspended, because {record.suspended_reason}"
        elif asset.flaw and asset.has_sync:
            passed_over[name] = asset.flaw
        elif blockers:
            passed_over[name] = f"it waits for {first_few(blockers)} to be Ready"
        else:
            may_mend.add(name)
    return passed_over
