"""The pages of assets, as people on call use them in a browser."""

import re

import pytest
from browser import PHONE, click, expect_status, without_reloading
from harness import approval, step, until
from playwright.sync_api import expect
from site_of_assets import asset, entry

from onward.web.console.graph_layout import Box, draw

long = pytest.mark.long


def names_in(scope):
    return scope.locator(".what > a b")


def said(page):
    return page.locator("#notice")


def suspended(site):
    return [status.asset for status in site.api.status() if status.suspended]


def billed(name, *upstreams):
    return asset(name, *upstreams, onDrift=[entry("true", sync={"workflow": "flow"})])


@pytest.mark.both_ledgers
@long
def test_assets_are_halted_resumed_synced_and_evaluated(project, site, console):
    site.declare(asset("raw"), asset("report", "raw"))
    site.api.halt(["raw"], reason="The source is down")
    page = console.open("/", role="operator")
    expect(page.locator("#pauses")).to_contain_text("1 asset is halted")
    click(page, "Assets")
    expect(page.locator(".graph .state")).to_have_text(["halted", "blocked"])
    page.locator(".graph a", has_text="report").click()
    click(page.get_by_label("Why", exact=True), "raw")
    expect_status(page, "Halted")
    assert site.syncs == []

    click(page, "Resume")
    expect_status(page, "Ready")
    site.wait_until_ready()
    site.forget_trace()
    click(page, "Sync")
    site.wait_for("sync raw")
    site.wait_until_ready()
    expect(page.locator("#history")).to_contain_text("ada asked to sync it")

    page.get_by_label("Why it is halted").fill("Maintenance")
    click(page, "Halt")
    expect(page.locator("#why")).to_contain_text("halted by ada: Maintenance")
    site.remove("out-raw")
    click(page, "Evaluate")
    expect(said(page)).to_have_text("Asked for an evaluation of raw.")
    expect(page.locator(".heading .status")).to_have_text(["Drifted", "Halted"])

    click(page, "Assets")
    click(page, "Halt…")
    click(page, "Halt everything")
    expect(page.locator(".heading .status")).to_have_text(["2 halted"])
    page.get_by_label("Selector").fill("raw")
    click(page, "Resume…")
    click(page, "Resume raw")
    until(lambda: site.status("raw").state == "READY", "raw to be Ready")
    assert site.status("report").suspended


@pytest.mark.both_ledgers
@long
def test_a_broken_file_hides_no_asset_and_resuming_all_repeats_no_charge(project, site, console):
    project.workflow(step("charge"))
    site.declare(asset("bill", onDrift=[entry(sync={"workflow": "flow"})]), asset("b", "bill"))
    site.api.reconcile()
    page = console.open("/assets/b", role="operator")
    click(page, "Sync")
    expect(said(page)).to_contain_text("Nothing was done: it waits for bill")

    project.write("resources/broken.yaml", "kind: [")
    until(lambda: site.notes("resources.invalid"))
    click(page, "Assets")
    expect(page.get_by_role("alert")).to_contain_text("resources/broken.yaml:")
    expect(page.locator("#assets")).to_contain_text("not idempotent")
    click(page, "Halt…")
    click(page, "Halt everything")
    expect(page.locator("#notices")).to_contain_text("A halt of everything holds")
    click(page, "Lift it…")
    click(page, "Resume everything")
    expect(said(page)).to_contain_text("Still suspended, as a sync would repeat an effect: bill.")
    click(page, "Resume…")
    expect(page.locator("h1")).to_have_text("Nothing to resume")
    click(page.locator("#left-out"), "bill")
    click(page, "Resume")
    expect(page.get_by_role("alert")).to_contain_text("may repeat a side effect")
    assert project.effects == ["charge"]
    click(page, "Resume bill, and repeat that step")
    project.wait_for("charge", times=2)


@pytest.mark.both_ledgers
def test_a_blocked_asset_leads_to_the_output_of_the_check_that_fails(site, console):
    noisy = entry("sh", "-c", "echo '<b>3 rows</b> are late'; exit 1", name="on-time")
    site.declare(asset("raw", autoSync=False, onDrift=[noisy]), asset("b", "raw"), asset("c", "b"))
    site.api.reconcile()
    page = console.open("/assets/c", role="viewer")
    click(page.get_by_label("Root causes"), "raw")
    expect(page.locator("#checks pre")).to_contain_text("<b>3 rows</b> are late")


@long
def test_a_halt_is_of_what_is_typed_and_only_of_what_was_shown(site, console):
    site.declare(asset("raw"), asset("report", "raw"), asset("other"))
    site.converge()
    page = console.open("/assets", role="operator")
    page.get_by_label("Selector").fill("rav+")
    click(page, "Halt…")
    expect(said(page)).to_contain_text("no asset is named 'rav'")
    page.get_by_label("Selector").fill("raw+")
    click(page, "Halt…")
    expect(names_in(page.locator("#taken"))).to_have_text(["raw", "report"])

    site.declare(asset("raw"), asset("report", "raw"), asset("other", "report"))
    until(lambda: site.status("other").upstreams)
    page.get_by_label("Why").fill("New schema")
    click(page, "Halt 2 assets")
    expect(page.locator("#error")).to_contain_text("Nothing was done")
    assert suspended(site) == []
    click(page, "Halt 3 assets")
    expect(said(page)).to_have_text("Halted 3 assets.")
    expect(page.locator("#notices")).not_to_contain_text("everything")
    expect(page.locator("#assets li").first).to_contain_text("It was halted by ada: New schema")
    expect(page.locator("main .suspended, main .failed, main .error")).to_have_count(0)

    page.get_by_label("Search").fill("R T")
    click(page, "Resume…")
    click(page, "Resume 2 assets")
    expect(said(page)).to_have_text("Resumed 2 assets.")
    assert suspended(site) == ["raw"]


@long
def test_a_colleagues_halt_never_turns_a_click_on_sync_into_a_resume(site, console):
    site.declare(asset("a"))
    site.converge()
    site.forget_trace()
    page, other = console.open("/assets/a"), console.open("/assets/a", name="ben")
    page.get_by_role("button", name="Sync", exact=True).hover()
    with without_reloading(page):
        click(other, "Halt")
        page.get_by_role("button", name="Resume").wait_for()
        page.wait_for_function("() => document.getAnimations().length === 0")
        page.mouse.down()
        page.mouse.up()
        expect(page.locator("#moved")).to_be_visible()
    assert suspended(site) == ["a"]

    # A page that has not heard of a change says why its button does nothing.
    other.route("**/assets/a", lambda to: to.abort() if is_refresh(to) else to.continue_())
    site.api.resume(["a"])
    click(other, "Resume")
    expect(said(other)).to_have_text("Nothing was done: it is neither halted nor suspended.")
    site.api.halt(["a"])
    click(other, "Sync")
    expect(said(other)).to_contain_text("Nothing was done: it was halted by")
    assert site.syncs == []


def is_refresh(route):
    return "onward-refresh" in route.request.headers


@long
def test_a_sync_that_may_repeat_an_effect_is_shown_first_and_runs_once(project, site, console):
    project.workflow(step("charge"))
    site.declare(asset("raw"), billed("bill", "raw"))
    site.converge()
    before = len(project.effects)
    page, other = console.open("/assets/raw"), console.open("/assets/bill", name="ben")
    click(page, "Sync")
    expect(page.locator("#taken pre")).to_have_text("./sync raw")
    expect(page.locator("#following")).to_contain_text("Not idempotent: charge")
    page.goto("/assets/bill")
    for each in (page, other):
        click(each, "Sync")
        expect(each.get_by_role("alert")).to_contain_text("may repeat a side effect")
    assert len(project.effects) == before

    click(other, "Sync bill")
    expect(said(other)).to_have_text("Asked for a sync of bill.")
    project.wait_for("charge", times=before + 1)
    until(lambda: not project.query("SELECT 1 FROM assets WHERE request IS NOT NULL"))
    click(page, "Sync bill")
    expect(page.locator("#error")).to_contain_text("Nothing was done")
    assert not project.query("SELECT 1 FROM assets WHERE request IS NOT NULL")
    assert len(project.effects) == before + 1


@long
def test_assets_are_found_by_name_and_state_and_synced_with_all_below(site, console):
    broken = asset("eu.raw", onDrift=[entry("./missing")])
    chain = asset("eu.clean", "eu.raw"), asset("eu.report", "eu.clean")
    site.declare(broken, *chain, asset("us.raw"), asset("us.report", "us.raw"), asset("old"))
    site.api.reconcile()
    site.api.halt(["old"])
    site.forget_trace()
    page = console.open("/", role="operator")
    rows = names_in(page.locator("#assets"))
    click(page, "1 asset is halted")
    expect(rows).to_have_text(["old"])
    page.get_by_label("State").select_option("Needs a person")
    click(page, "Filter")
    expect(rows).to_have_text(["eu.raw"])
    page.get_by_label("State").select_option("Any")
    page.get_by_label("Search").fill("REP")
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["eu.report", "us.report"])
    expect(page.locator(".cause")).to_have_text(re.compile("Root cause: eu.raw. .*not be checked"))

    page.goto("/assets/us.raw")
    click(page, "This and all below")
    click(page, "Sync…")
    expect(page.locator("#taken pre")).to_have_text(["./sync us.raw", "./sync us.report"])
    click(page, "Sync 2 assets")
    expect(said(page)).to_have_text("Asked for a sync of 2 assets.")
    site.wait_for("sync us.report")
    assert site.syncs == ["us.raw", "us.report"]


@long
def test_an_open_sync_says_what_it_last_printed_or_what_it_waits_for(project, site, console):
    project.workflow(approval("ask"))
    talks = {"run": {"args": ["sh", "-c", "echo first; echo '<b>40%'; ./sync loud"]}}
    asks = asset("asks", onDrift=[entry(sync={"workflow": "flow"})])
    site.declare(asset("loud", onDrift=[entry(sync=talks)]), asset("mute"), asks)
    site.touch("hold-sync-loud", "hold-sync-mute")
    page = console.open("/assets?state=syncing", role="viewer")
    expect(page.locator("#assets .aside")).to_contain_text(["since", "since"])
    card = page.get_by_label("Its sync")
    page.goto("/assets/mute")
    expect(card).to_contain_text("has printed nothing yet")
    page.goto("/assets/asks")
    expect(card).to_contain_text("ask waits for an approval")
    page.goto("/assets/loud")
    expect(card).to_contain_text(re.compile("last printed .* ago"))
    expect(card.locator("pre")).to_have_text("<b>40%")
    click(card, "Log")
    expect(page.locator(".log")).to_contain_text("first")
    site.remove("hold-sync-loud", "hold-sync-mute")


@long
def test_a_large_lineage_opens_around_the_selected_asset(site, console):
    leaves = [asset(f"leaf{n}", "hub", onDrift=[]) for n in range(200)]
    site.declare(asset("top"), asset("hub", "top", onDrift=[]), *leaves)
    page = console.open("/assets?select=%2Bhub%2B", role="viewer", viewport=PHONE)
    for _ in ("the list", "its own page"):
        centre = page.locator(".graph [aria-current]")
        expect(centre).to_have_text(re.compile("hub.*192 more below", re.S))
        expect(page.locator(".graph a")).to_have_count(10)
        page.locator(".graph").scroll_into_view_if_needed()
        expect(centre).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        centre.click()


@pytest.mark.parametrize(
    "form",
    [
        "{}.orders_by_customer_and_month_of_year",
        "warehouse.marts.{}.orders_by_customer_and_month",
        "warehouse.marts.orders_by_customer.{}",
    ],
)
def test_long_names_stay_distinct_in_a_graph(form):
    drawing = draw([Box(form.format(region), "ready", "") for region in ("eu", "us")], [])
    first, second = drawing.boxes
    assert "eu" in first.label
    assert first.label != second.label
