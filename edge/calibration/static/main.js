// The entry point of the calibration page. The page edits annotations; the server computes all camera geometry.

import { getElement, getToolInput, showStatus } from "./controls.js";
import { drawFloor, drawImage, fitFloorViewport, fitImageViewport } from "./drawing.js";
import { renderPanels } from "./panels.js";
import { Store } from "./store.js";
import { handleFloorClick, handleImageClick } from "./tools.js";
import { Viewport } from "./viewport.js";

const sessionResponse = await fetch("session");
const session = await sessionResponse.json();
const store = new Store(session, { onEdit: solveAnnotations, onSelect: renderPage });
const viewportListeners = {
  onDragStart: () => store.pushUndoState(),
  onDragEnd: solveAnnotations,
  onRedraw: drawViewports,
};
const imageViewport = new Viewport(getElement("image"), {
  ...viewportListeners,
  onClick: (svgPoint) => handleImageClick(store, svgPoint),
});
const floorViewport = new Viewport(getElement("floor"), {
  ...viewportListeners,
  onClick: (svgPoint) => handleFloorClick(store, floorViewport, svgPoint),
});
let latestRequestId = 0; // Responses to earlier requests are discarded.

function drawViewports() {
  drawImage(store, imageViewport);
  drawFloor(store, floorViewport);
}

function renderPage() {
  renderPanels(store);
  drawViewports();
}

async function postAnnotations(route) {
  try {
    const response = await fetch(route, { method: "POST", body: store.serialize() });
    return await response.json();
  } catch {
    return { error: "The request to edge.calibrate failed. Check that it is running, and see its terminal." };
  }
}

async function solveAnnotations() {
  const requestId = ++latestRequestId;
  getElement("status").textContent = "Solving…";
  renderPage();
  const response = await postAnnotations("solve");
  if (requestId !== latestRequestId) return;
  if (response.error) {
    showStatus(response.error, true);
  } else {
    store.results = response;
    showStatus(store.hasUnsavedChanges ? "Unsaved changes." : "");
  }
  renderPage();
}

async function saveAnnotations() {
  const submittedJson = store.serialize();
  latestRequestId++;
  const response = await postAnnotations("save");
  if (!response.error) store.savedJson = submittedJson;
  await solveAnnotations();
  showStatus(response.error ?? response.message, Boolean(response.error));
}

function handleCameraChange() {
  store.selectedPointId = null;
  store.isPolygonOpen = false;
  fitImageViewport(store, imageViewport);
  renderPage();
}

function handleLensChange({ target }) {
  store.edit(() => {
    store.view.lens = target.value;
  });
}

function resetToolState() {
  store.isPolygonOpen = false;
  store.scaleStart = null;
  renderPage();
}

function handleKeyDown(event) {
  const isUndoShortcut = (event.ctrlKey || event.metaKey) && event.key === "z";
  if (isUndoShortcut && event.target.type !== "number") store.undo(); // Number inputs have their own undo.
}

function handleBeforeUnload(event) {
  if (store.hasUnsavedChanges) event.preventDefault();
}

getElement("camera").append(...session.cameras.map(({ id }) => new Option(id)));
getElement("lens").append(...session.lens_names.map((name) => new Option(name, name)));
getElement("camera").addEventListener("change", handleCameraChange);
getElement("lens").addEventListener("change", handleLensChange);
getElement("tools").addEventListener("change", resetToolState);
getElement("next-polygon").addEventListener("click", resetToolState);
getElement("undo").addEventListener("click", () => store.undo());
getElement("save").addEventListener("click", saveAnnotations);
window.addEventListener("keydown", handleKeyDown);
window.addEventListener("beforeunload", handleBeforeUnload);
window.addEventListener("resize", drawViewports);

getToolInput("scale").parentElement.hidden = !store.planSize;
if (store.isPlanUnscaled) getToolInput("scale").checked = true;
fitImageViewport(store, imageViewport);
fitFloorViewport(store, floorViewport);
solveAnnotations();
