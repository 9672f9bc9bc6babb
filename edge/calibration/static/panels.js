// Renders the HTML parts of the page: the toolbar, the table of points and the list of results.

import { getActiveTool, getElement } from "./controls.js";
import { createHtmlElement } from "./elements.js";

const LARGE_ERROR_CM = 25;
const ID_COLUMN = 0;
const ERROR_COLUMN = 3;
const HINTS = {
  scale: "Enter a known distance, and click its two endpoints on the plan. The first endpoint becomes the origin.",
  points:
    "Click a floor point in the image, then click it on the plan or enter its coordinates. To reuse a point in " +
    "another camera, select it first. Scroll to zoom, drag to move, right-click to remove.",
  area: "Click the vertices of the monitored area on the plan, in order. Right-click a vertex to remove it.",
  obstacle: "Click the vertices of an obstacle, such as a shelf or a wall, on the plan, in order.",
  zone: "Enter a name, and click the zone's vertices on the plan, in order. Right-click a vertex to remove it.",
  line:
    "Enter a name, and click the line's two endpoints on the plan. A crossing toward the side labeled \"in\" counts " +
    "as in; swap the endpoints to reverse the direction.",
  ignore: "Click the vertices of an image region that causes false detections, such as a mirror or a poster.",
};
const RETAINED_NOTE = "This calibration is from the rig file; check its position relative to your points.";

export function renderPanels(store) {
  renderToolbar(store);
  renderResults(store.results);
  renderPointTable(store);
}

function renderToolbar(store) {
  const tool = getActiveTool();
  getElement("hint").textContent = HINTS[tool];
  getElement("lens").value = store.view.lens;
  for (const control of document.querySelectorAll("[data-tools]")) {
    control.hidden = !control.dataset.tools.split(" ").includes(tool);
  }
}

function renderResults(results) {
  const items = [
    ...Object.entries(results.cameras).map(([cameraId, result]) => createCameraItem(cameraId, result)),
    ...results.camera_pairs.map(createCameraPairItem),
  ];
  if (results.floor_error) items.push(createResultItem(results.floor_error, true));
  getElement("results").replaceChildren(...items);
}

function createResultItem(text, isError) {
  return createHtmlElement("li", { className: isError ? "error" : "" }, text);
}

function createCameraItem(cameraId, result) {
  if (result.error) return createResultItem(`${cameraId}: ${result.error}`, true);
  const summary = `${cameraId}: height ${result.position[2]} m, field of view ${result.field_of_view_degrees}°.`;
  return createResultItem(result.is_retained ? `${summary} ${RETAINED_NOTE}` : summary, false);
}

function createCameraPairItem({ camera_ids: cameraIds, point_count: pointCount, median_distance_cm: distanceCm }) {
  const distanceText = distanceCm === null ? "undefined (a point is above the horizon)" : `${distanceCm} cm`;
  const text = `${cameraIds.join(" and ")}: ${pointCount} shared points, median disagreement ${distanceText}.`;
  return createResultItem(text, distanceCm > LARGE_ERROR_CM);
}

// Rows are updated rather than recreated, so that a focused input keeps its focus and its text.
function renderPointTable(store) {
  const table = getElement("points");
  const { points } = store.annotations;
  for (const row of [...table.rows]) {
    if (!(row.cells[ID_COLUMN].textContent in points)) row.remove();
  }
  for (const [pointId, point] of Object.entries(points)) {
    const row = getElement(`point${pointId}`) ?? table.appendChild(createPointRow(store, pointId));
    row.className = pointId === store.selectedPointId ? "selected" : "";
    row.querySelectorAll("input").forEach((input, axis) => {
      if (input !== document.activeElement) input.value = point[axis] ?? "";
    });
    const errorCm = store.results.cameras[store.camera.id]?.errors_cm?.[pointId];
    row.cells[ERROR_COLUMN].textContent = formatHeldOutError(errorCm);
    row.cells[ERROR_COLUMN].className = errorCm === null || errorCm > LARGE_ERROR_CM ? "error" : "";
  }
}

// `errorCm` is undefined if the camera's solution does not use the point.
function formatHeldOutError(errorCm) {
  if (errorCm === undefined) return "";
  return errorCm === null ? "above the horizon" : `${errorCm} cm`;
}

function createPointRow(store, pointId) {
  const inputs = [0, 1].map((axis) => createCoordinateInput(store, pointId, axis));
  const onclick = () => store.edit(() => store.removePoint(pointId));
  const removeButton = createHtmlElement("button", { onclick }, "Remove");
  const cells = [pointId, ...inputs, "", removeButton].map((content) => createHtmlElement("td", {}, content));
  return createHtmlElement("tr", { id: `point${pointId}`, onpointerdown: () => store.selectPoint(pointId) }, ...cells);
}

function createCoordinateInput(store, pointId, axis) {
  const onchange = ({ target }) => {
    store.edit(() => {
      store.annotations.points[pointId][axis] = target.value ? target.valueAsNumber : null;
    });
  };
  const ariaLabel = `${"xy"[axis]} of point ${pointId}`;
  return createHtmlElement("input", { type: "number", step: "any", ariaLabel, onchange });
}
