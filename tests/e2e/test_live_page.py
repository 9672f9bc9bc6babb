"""The live page, /metrics and /health of a running `edge.run`, in a browser and over plain HTTP."""

import urllib.error
import urllib.request

from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from testing.browser import open_browser_page
from testing.counting import ZONE_NAME, write_counting_rig
from testing.live_objects import open_live_station
from testing.servers import HOST, find_free_port

TOKEN = "s3cret+token/0123456789"
PHONE_WIDTH_PX = 375
FETCH_SCRIPT = "url => fetch(url).then(() => 'loaded', () => 'blocked')"
LOAD_IMAGE_SCRIPT = "src => Object.assign(new Image(), {src}).decode().then(() => 'loaded', () => 'blocked')"


def send_request(port, path, token=None):
    """Return the status and the body of a GET request."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"http://{HOST}:{port}/{path}", headers=headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def get_status(port, path, token=None):
    status, _ = send_request(port, path, token)
    return status


def fetch_metrics(port):
    """Return each sample's value, by the tuple of its name and its label values."""
    _, body = send_request(port, "metrics")
    families = text_string_to_metric_families(body.decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def assert_other_origins_are_blocked(browser_context, port):
    """The test browser resolves other.test to loopback."""
    with browser_context.new_page() as page:
        assert page.goto(f"http://other.test:{port}/state").status == 403
        page.route("http://other.test/", lambda route: route.fulfill(body="", content_type="text/html"))
        page.goto("http://other.test/")
        assert page.evaluate(FETCH_SCRIPT, f"http://{HOST}:{port}/state") == "blocked"
        assert page.evaluate(LOAD_IMAGE_SCRIPT, f"http://{HOST}:{port}/view0.jpg") == "blocked"


def test_page_metrics_and_health_follow_a_detection_run(start_live_run, tmp_path):
    port = find_free_port()
    rig = write_counting_rig(tmp_path, web={"port": port})
    with open_browser_page(PHONE_WIDTH_PX, 700) as page, start_live_run(rig=rig) as run:
        run.subscriber.wait_for_status("online")
        page.goto(f"http://{HOST}:{port}/")
        expect(page.locator("#map .person").first).to_be_visible()
        expect(page.locator("#map .selected")).to_have_count(2)
        expect(page.locator("#counts")).to_contain_text(ZONE_NAME)
        expect(page.locator("#statistics")).to_contain_text("Views saved33%")
        page.get_by_role("button", name="C2").click()
        expect(page.get_by_alt_text("Preview of C2")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH_PX
        page.screenshot(path=tmp_path / "page.png", full_page=True)

        assert_other_origins_are_blocked(page.context, port)

        metrics = fetch_metrics(port)
        assert metrics["fewview_camera_up", "C1"] == 1
        assert metrics["fewview_coverage_ratio", ZONE_NAME] == 1
        assert metrics["fewview_ticks_total",] > 0
        assert get_status(port, "health") == 200

        run.cameras.sizes = {}
        expect(page.locator("#status")).to_have_text("blind", timeout=15_000)
        expect(page.locator("#map .person")).to_have_count(0)
        assert get_status(port, "health") == 503


def test_configured_token_is_required_for_all_data(start_live_run, tmp_path):
    port = find_free_port()
    rig = write_counting_rig(tmp_path, web={"port": port, "token": TOKEN})
    with open_browser_page(1000, 700) as page, start_live_run(rig=rig) as run:
        run.subscriber.wait_for_status("online")
        for path in ("scene", "state", "view0.jpg", "metrics", "health"):
            assert get_status(port, path) == 401
            assert get_status(port, path, "wrong") == 401
            status, body = send_request(port, path, TOKEN)
            assert status == 200
            assert b"rtsp" not in body
        page.goto(f"http://{HOST}:{port}/")
        expect(page.locator("#status")).to_have_text("token required")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#map .person").first).to_be_visible()
    assert TOKEN not in (tmp_path / "log").read_text()


def test_page_shows_the_class_and_the_selected_views(classification_site, tmp_path):
    site = classification_site
    port = find_free_port()
    label = "cône, <b>"
    with (
        open_browser_page(900, 500) as page,
        open_live_station(site.rig, site.object_set, site.model, tmp_path) as station,
        station.start_run(trigger={"deadline_s": 4}, web={"port": port}),
    ):
        page.goto(f"http://{HOST}:{port}/")
        expect(page.locator("#label")).to_have_text("No trigger yet")
        camera_ids = station.send_trigger(id=1, time=station.cameras.show_object(label))["cameras"]
        expect(page.locator("#label")).to_have_text(label)
        expect(page.locator("#cameras .selected")).to_have_count(len(camera_ids))
        page.get_by_label("Preview the selected views").check()
        expect(page.get_by_alt_text(f"Preview of {camera_ids[0]}")).to_be_visible()
        page.screenshot(path=tmp_path / "page.png")
