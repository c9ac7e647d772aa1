"""The console as a person uses it. Each test has a tenant of its own."""

import re

import pytest
from console_shop import ACCOUNT, MARKUP, chromium, support_agent
from msgspec.structs import replace
from playwright.sync_api import expect

from heptad.core.releases import Pace
from heptad.models.bundle import Bundle, pack
from heptad.models.evaluation import Evaluation, Trained
from heptad.models.registry import add_version
from heptad.models.termination.features import FEATURES
from heptad.runtime import keys
from heptad.runtime.configuration import change_config
from heptad.runtime.releases import start_release

PATIENCE_MS = 45_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, console):
    """It fails the test on a script's error, a breach of the policy, or a request to anywhere but the gateway."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console", lambda said: said.type == "error" and "Failed to load" not in said.text and faults.append(said)
        )
        page.on("request", lambda request: request.url.startswith(console.url) or faults.append(request))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert faults == []


@pytest.fixture
def tenant(request):
    return re.sub("[^a-z]", "", request.node.name)[:60]


@pytest.fixture
def enter(page, console, stack, tenant):
    def enter(role="admin"):
        made = stack.call(keys.create_key(stack.store, tenant, role, "Front desk"))
        page.goto(console.url)
        page.get_by_label("API key").fill(made.key)
        press(page, "Sign in")
        expect(page.get_by_text(tenant)).to_be_visible()
        return made

    return enter


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_page(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()


def test_finding_a_failure_and_approving_a_refund(page, enter, support, tenant):
    support.run_sync("Where is ORD-1001?", tenant=tenant)
    failed = support.run_sync("Where is ORD-7741?", tenant=tenant)
    waiting = support.run_sync("Please refund ORD-1003", tenant=tenant)
    enter("review")
    expect(page.get_by_role("img", name="Succeeded, Failed, Cancelled over time").locator("rect.bad")).to_have_count(1)

    open_page(page, "Runs")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Where is ORD-7741?").click()
    expect(page.get_by_role("alert")).to_contain_text(failed.stop.message)
    expect(page.get_by_role("alert")).to_contain_text(failed.stop.code)
    page.get_by_text("The run ended").click()
    expect(page.get_by_label("State diff")).to_contain_text("statusrunningfailed")

    open_page(page, "Reviews")
    expect(page.get_by_role("article")).to_contain_text(str(ACCOUNT))
    page.get_by_role("link", name="Open the run").click()
    expect(page.get_by_role("heading", name="Please refund ORD-1003")).to_be_visible()
    page.get_by_label("Note").fill("The photo shows the dent.")
    press(page, "Approve")
    expect(page.locator(".notice.good")).to_contain_text("I have refunded 649.00")
    expect(page.get_by_text("approved. The photo shows the dent.")).to_be_visible()
    assert waiting.wait_sync().status == "succeeded"


def test_markup_stays_text_and_secrets_stay_masked(page, enter, support, tenant):
    run = support.run_sync(f"{MARKUP} Refund ORD-1004 to 4111 1111 1111 1111", tenant=tenant, user=MARKUP)

    def check(text):
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img, main b").count() == 0
        assert not re.search("4111 1111|s3cret", page.content())

    enter()
    open_page(page, "Reviews")
    check(MARKUP)
    page.get_by_text("Edit the arguments").click()
    arguments = page.get_by_label("Arguments")
    edited = arguments.input_value().replace("500", "120")
    arguments.fill("{")
    press(page, "Approve")
    check("That is not JSON")
    arguments.fill(edited)
    press(page, "Approve")
    check("Nothing is waiting")
    open_page(page, "Runs")
    page.get_by_label("Search").fill("<B>BOLD ord-1004")
    check(f"{MARKUP} Refund")
    page.get_by_role("link", name="Refund ORD-1004").click()
    check(f"I have refunded 120.00 for your {MARKUP}.")
    page.get_by_label("Every event").check()
    page.locator(".timeline > li > details").evaluate_all("all => all.forEach(each => { each.open = true })")
    expect(page.locator(".changes")).to_have_count(len(run.events_sync()))
    check(f'"account": {ACCOUNT}')
    assert page.title() == "Runs · Heptad"


def test_the_playground_holds_a_conversation(page, enter):
    enter()
    open_page(page, "Playground")
    for goal, last in (("Where is ORD-1001?", "Your walnut desk lamp is in transit."), ("Refund ORD-1003", "Reject")):
        page.get_by_label("Message").fill(goal)
        page.keyboard.press("Enter")
        expect(page.locator(".reply").last).to_contain_text(last)
        expect(page.get_by_label("Message")).to_be_empty()
    expect(page.locator(".reply").first).to_contain_text("track_parcel gave")
    press(page, "Reject")
    expect(page.locator(".reply").last).to_contain_text("The refund was refused.")
    page.get_by_role("link", name="Open the run").last.click()
    expect(page.get_by_text("It began with 1 earlier turn")).to_be_visible()
    open_page(page, "Tools")
    expect(page.get_by_role("row", name="get_order").get_by_role("cell").nth(4)).to_have_text("2")


def test_empty_pages_and_faults_explain_themselves(page, enter, console, stack, tenant):
    page.goto(f"{console.url}/#key=wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    assert "wrong" not in page.url
    made = enter("run")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Runs", "Playground"])
    for address, said in (("signals", "needs the role review"), ("runs/nothing", "There is no run 'nothing'")):
        page.goto(f"{console.url}/#/{address}")
        expect(page.get_by_role("alert")).to_contain_text(said)

    open_page(page, "Runs")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()
    stack.call(keys.revoke_key(stack.store, tenant, made.id))
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_model_is_promoted_and_rolled_back(page, enter, stack, tenant):
    enter()
    open_page(page, "Models")
    expect(page.get_by_text("None has been trained")).to_have_count(2)
    for number, objection in enumerate((None, "It stops 9% of successful runs.")):
        model = pack("termination", FEATURES, Bundle({"number": number}, b"", {}))
        evaluation = Evaluation("termination", "Tried on 400 runs.", 0.21, {}, [], objection=objection)
        stack.call(add_version(stack.store, tenant, "*", Trained(model, evaluation), None, "a test"))
    expect(page.get_by_role("row", name="It stops 9%").get_by_role("button")).to_have_text(["Report"])
    press(page, "Promote")
    serving = page.get_by_role("row", name="in service")
    with page.expect_download() as download:
        serving.get_by_role("button", name="Report").click()
    assert "Tried on 400 runs." in download.value.path().read_text()
    press(page, "Roll back")
    expect(serving).to_have_count(0)


def test_an_operator_sees_breakers_and_steers_a_release(page, console, stack, support):
    page.goto(f"{console.url}/#key={console.key}")
    actors = f"{stack.stack.endpoints.dashboard_url}/#/actors"
    expect(page.get_by_role("link", name="Actors")).to_have_attribute("href", actors)
    app = stack.call(stack.deployer.deploy(support)).app
    breaker = {"op": "breaker", "name": f"{app}:refund", "successes": 0, "open_ms": 600_000, "window_ms": 1000}
    stack.call(stack.store.everywhere(breaker | {"failure": "timeout", "timeouts": 1}))
    open_page(page, "Tools")
    expect(page.get_by_role("alert")).to_contain_text("Open breaker: refund")
    stack.call(stack.store.everywhere(breaker | {"probed": True}))
    expect(page.get_by_role("alert")).to_be_hidden()

    newer = support_agent(support.models[0].spec.base_url, support.name, version="2")
    stack.call(start_release(stack.store, stack.call(stack.deployer.stage(newer)), Pace(first_share=7), "a test"))
    open_page(page, "Releases")
    release = page.get_by_role("article").filter(has_text="shopkeeper 1 → 2")
    expect(release.locator("[aria-current]")).to_have_text("Shadow")
    release.get_by_role("button", name="Advance").click()
    expect(release).to_contain_text("7%")
    release.get_by_role("button", name="Roll back").click()
    expect(release).to_contain_text("Rolled back by the admin key.")
    stack.call(change_config(stack.store, lambda config: replace(config, releases=()), "a test"))
    expect(page.get_by_text("No release yet")).to_be_visible()
