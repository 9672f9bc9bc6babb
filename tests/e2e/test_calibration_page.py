"""The calibration page in headless Chromium, with live cameras."""

import re
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from edge.config.loading import load_detection_rig
from edge.imaging.image_io import write_image
from testing.browser import open_browser_page
from testing.calibration import ROOM_CALIBRATIONS, ROOM_FLOOR_POINTS, project_floor_points
from testing.commands import invoke_checked, start_command
from testing.live_cameras import LiveRecording
from testing.servers import create_mediamtx

SVG_TO_SCREEN_SCRIPT = """(svg, [x, y]) => {
  const point = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM());
  return [point.x, point.y];
}"""
PLAN_SHAPE = (500, 600, 3)
UNSCALED_PLAN_PX_PER_M = 30  # Until its scale is set, the plan is displayed 20 m wide.
AREA = [(0, 0), (5, 0), (5, 4), (0, 4)]
LINE_ENDPOINTS = [(2.5, 0.5), (2.5, 3.5)]
REGION_NAME = 'Café: "a", <b>'  # Needs escaping in both YAML and HTML.
TOLERANCE_M = 0.06


@contextmanager
def open_calibration_page(*options):
    """Start `edge.calibrate`, and open its page. On exit, assert that the console has no errors."""
    with (
        open_browser_page(1600, 1000) as page,
        start_command("edge.calibrate", *options, "--port", 0, stdout=subprocess.PIPE) as process,
    ):
        console_messages = []
        page.on("console", lambda message: console_messages.append(message))
        page.goto(process.stdout.readline().split()[1])
        expect(page.locator("#results li").first).to_be_visible()
        yield page
        assert [message.text for message in console_messages if message.type == "error"] == []


def convert_to_screen(page, svg_selector, svg_point):
    return page.locator(svg_selector).evaluate(SVG_TO_SCREEN_SCRIPT, list(map(float, svg_point)))


def click_image(page, pixel):
    page.mouse.click(*convert_to_screen(page, "#image", np.add(pixel, 0.5)))


def click_floor(page, floor_point):
    page.mouse.click(*convert_to_screen(page, "#floor", np.multiply(floor_point, (1, -1))))


def set_plan_scale(page):
    page.fill("#distance", "5")
    for plan_pixel in ((100, 100), (500, 100)):
        click_floor(page, np.divide(plan_pixel, UNSCALED_PLAN_PX_PER_M))


def annotate_first_camera(page):
    for pixel, floor_point in zip(project_floor_points(ROOM_CALIBRATIONS[0]), ROOM_FLOOR_POINTS, strict=True):
        click_image(page, pixel)
        click_floor(page, floor_point)
    expect(page.locator("#results")).to_contain_text(re.compile(r"C1: height (2\.9\d?|3(\.0\d)?) m"))
    expect(page.locator("#image .figure").first).to_be_attached()


def drag_outlier_and_undo(page):
    pixel = project_floor_points(ROOM_CALIBRATIONS[0])[4]
    page.mouse.move(*convert_to_screen(page, "#image", pixel + 0.5))
    page.mouse.wheel(0, -100)
    page.mouse.down()
    page.mouse.move(*convert_to_screen(page, "#image", pixel + 15), steps=3)
    page.mouse.up()
    expect(page.locator("#results")).to_contain_text("outlier is point 5")
    page.click("#undo")
    expect(page.locator("#point5")).to_contain_text(re.compile(r"\d cm"))


def annotate_second_camera(page):
    """Reuse seven points of the first camera, and add a new one with typed coordinates."""
    calibration = ROOM_CALIBRATIONS[1]
    page.select_option("#camera", "C2")
    for pixel, floor_point in zip(project_floor_points(calibration)[:7], ROOM_FLOOR_POINTS[:7], strict=True):
        click_floor(page, floor_point)
        click_image(page, pixel)
    click_image(page, project_floor_points(calibration, np.array([(4, 2.5)]))[0])
    for axis, value in (("x", "4"), ("y", "2.5")):
        page.get_by_label(f"{axis} of point 9").fill(value)
        page.keyboard.press("Tab")
    expect(page.locator("#results")).to_contain_text("C1 and C2: 7 shared points")


def draw_polygons(page):
    for tool_label, click, vertices in (
        ("Area", click_floor, AREA),
        ("Obstacle", click_floor, [(1, 1), (2, 1), (2, 1.5)]),
        ("Zone", click_floor, [(3, 2), (4.5, 2), (4.5, 3.5)]),
        ("Line", click_floor, [*LINE_ENDPOINTS, (0.5, 3), (2, 3)]),
        ("Ignore", click_image, [(0, 0), (63.5, 0), (63.5, 39.5)]),
    ):
        page.get_by_label(tool_label, exact=True).check()
        if tool_label == "Zone":
            page.fill("#region-name", REGION_NAME)
        for vertex in vertices:
            click(page, vertex)


def save_rig(page):
    page.click("#save")
    expect(page.locator("#status")).to_contain_text("Saved")


def assert_rig_matches_annotations(rig):
    np.testing.assert_allclose(rig.floor.area, AREA, atol=TOLERANCE_M)
    assert [zone.name for zone in rig.zones] == [REGION_NAME]
    assert [line.name for line in rig.lines] == [REGION_NAME, f"{REGION_NAME} 2"]
    np.testing.assert_allclose([rig.lines[0].start, rig.lines[0].end], LINE_ENDPOINTS, atol=TOLERANCE_M)
    assert rig.floor.obstacles[0].height == 1.8
    assert rig.calibrations["C2"].ignore[0][2] == pytest.approx((0.25, 0.25), abs=0.01)
    for calibration, ground_truth in zip(rig.calibrations.values(), ROOM_CALIBRATIONS[:2], strict=True):
        floor_points = calibration.project_pixels_to_floor(project_floor_points(ground_truth))
        assert np.linalg.norm(floor_points - ROOM_FLOOR_POINTS, axis=1).max() < TOLERANCE_M


def test_page_completes_draft_rig(detection_site, tmp_path):
    rig_path = tmp_path / "hall.yaml"
    plan_path = tmp_path / "plan.png"
    write_image(plan_path, np.full(PLAN_SHAPE, 235, np.uint8))
    with create_mediamtx(tmp_path) as server, LiveRecording(detection_site.test_recording, server.port) as cameras:
        invoke_checked("edge.init", "--rig", rig_path, f"{cameras.base_url}/C1", f"{cameras.base_url}/C2")
        original_comments = re.findall("#.*", rig_path.read_text())
        with open_calibration_page("--rig", rig_path, "--plan", plan_path) as page:
            set_plan_scale(page)
            annotate_first_camera(page)
            drag_outlier_and_undo(page)
            annotate_second_camera(page)
            draw_polygons(page)
            save_rig(page)
            page.screenshot(path=tmp_path / "page.png")
            url_without_token = page.url.rsplit("/", 2)[0] + "/view0.jpg"
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.urlopen(url_without_token)

        saved_text = rig_path.read_text()
        assert re.findall("#.*", saved_text) == original_comments
        assert "${MQTT_HOST:-127.0.0.1}" in saved_text
        assert_rig_matches_annotations(load_detection_rig(str(rig_path)))

        # A second session restores the annotations, and saving them again changes nothing.
        with open_calibration_page("--rig", rig_path) as page:
            expect(page.locator("#points tr")).to_have_count(9)
            save_rig(page)
        assert rig_path.read_text() == saved_text
