"""How assets look on a page, and which of them a person's filters keep."""

from collections.abc import Iterable
from typing import NamedTuple

from onward.errors import Refused, StillLoading
from onward.project.asset_reader import Survey
from onward.project.asset_views import AssetStatus
from onward.web.auth import Caller
from onward.web.console.step_rows import Look

LOOKS = {
    "suspended": Look("suspended", "suspended"),
    "error": Look("error", "error"),
    "approval": Look("awaiting_approval", "awaiting approval"),
    "drifted": Look("drifted", "drifted"),
    "syncing": Look("running", "syncing"),
    "halted": Look("halted", "halted"),
    "blocked": Look("pending", "blocked"),
    "ready": Look("ready", "ready"),
}
"""By the word that a filter has for each, the most pressing first."""
_TROUBLED = "troubled"
STATES = {_TROUBLED: "needs a person"} | {state: look.words for state, look in LOOKS.items()}
_RANKS = {state: rank for rank, state in enumerate(LOOKS)}


class Choice(NamedTuple):
    """The filters of the list of assets, as they were typed."""

    search: str = ""
    state: str = ""
    select: str = ""

    def keeps(self, survey: Survey, asset: AssetStatus) -> bool:
        among = {_TROUBLED: survey.troubled, "halted": survey.halted}.get(self.state)
        is_in_state = self.state in ("", state_of(survey, asset))
        has_words = all(word in asset.asset.casefold() for word in self.search.casefold().split())
        return has_words and (is_in_state if among is None else asset.asset in among)


def choice_in(search: str = "", state: str = "", select: str = "") -> Choice:
    return Choice(search.strip(), state.strip(), select.strip())


def survey_for(caller: Caller, choice: Choice) -> Survey | None:
    """Returns None while the files are being loaded."""
    try:
        if choice.state and choice.state not in STATES:
            raise Refused(f"an asset is never '{choice.state}'; choose a state from the list")
        if not caller.opened.has_assets:
            return Survey()
        return caller.opened.assets_at_a_glance.survey(choice.select.split())
    except StillLoading:
        return None
    except Refused as refusal:
        return Survey(error=refusal)


def state_of(survey: Survey, asset: AssetStatus) -> str:
    if asset.suspended and asset.asset not in survey.halted:
        return "suspended"
    if asset.state == "ERROR":
        return "error"
    if asset.asset in survey.syncing:
        asks = asset.last_sync and asset.last_sync.status == "AWAITING_APPROVAL"
        return "approval" if asks else "syncing"
    if asset.suspended:
        return "halted"
    return "blocked" if asset.state == "DRIFTED" and asset.blocked_by else asset.state.lower()


def look_of(survey: Survey, asset: AssetStatus) -> Look:
    return LOOKS[state_of(survey, asset)]


def worst_first(survey: Survey, assets: Iterable[AssetStatus]) -> list[AssetStatus]:
    return sorted(assets, key=lambda asset: _RANKS[state_of(survey, asset)])
