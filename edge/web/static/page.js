// The live page. It polls the server while the tab is visible. User-defined names are only ever inserted as text.

import { createHtmlElement } from "./elements.js";
import { FloorMap } from "./map.js";

const STATE_POLL_INTERVAL_MS = 100;
const PREVIEW_POLL_INTERVAL_MS = 250;
const RETRY_INTERVAL_MS = 1500;
const REQUEST_TIMEOUT_MS = 4000;
const MAX_RESULT_AGE_S = 2;
const HTTP_UNAUTHORIZED = 401;

let scene;
let floorMap; // Undefined for a classification rig.
let runId;
let pinnedCameraIndex = null; // The camera whose button is pressed.
let selectedCameraIndices = []; // The views of the latest tick.

class HttpError extends Error {}

const getElement = (id) => document.getElementById(id);
const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** Fetch `path` with the stored token. Show the login form if the server requires another. */
async function fetchResource(path) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const isUnauthorized = response.status === HTTP_UNAUTHORIZED;
  getElement("login").hidden = !isUnauthorized;
  if (!response.ok) throw new HttpError(isUnauthorized ? "token required" : "request rejected");
  return response;
}

async function fetchJson(path) {
  const response = await fetchResource(path);
  return response.json();
}

async function initializePage() {
  scene = await fetchJson("scene");
  const isDetectionRig = Boolean(scene.floor);
  document.title = `${scene.name} - fewview`;
  getElement("rig-name").textContent = scene.name;
  getElement("simulated").hidden = !scene.simulated;
  getElement("classification").hidden = isDetectionRig;
  getElement("preview-selected-option").hidden = isDetectionRig;
  document.querySelector("main").hidden = false;
  if (isDetectionRig) {
    floorMap = new FloorMap(getElement("map"), scene);
  } else {
    getElement("map").remove();
  }
  getElement("cameras").append(...scene.cameras.map(createCameraButton));
}

function createCameraButton({ id }, cameraIndex) {
  const togglePreview = () => {
    pinnedCameraIndex = pinnedCameraIndex === cameraIndex ? null : cameraIndex;
  };
  return createHtmlElement("button", { onclick: togglePreview }, id, createHtmlElement("small"));
}

function createCountCard(name, value, detail) {
  return createHtmlElement("div", {}, name, createHtmlElement("b", {}, value), createHtmlElement("small", {}, detail));
}

function formatCoverage(coverage) {
  return `${formatPercent(coverage)} coverage`;
}

function createOccupancyCard(name, { occupancy, coverage } = {}) {
  return createCountCard(name, occupancy ?? "unknown", coverage < 1 ? formatCoverage(coverage) : "");
}

function createLineCard(name, totals) {
  if (!totals) return createCountCard(name, "unknown", "");
  const details = [`${totals.out} out`];
  if (totals.coverage < 1) details.push(formatCoverage(totals.coverage));
  if (totals.unobserved_s >= 60) details.push(`${Math.floor(totals.unobserved_s / 60)} min unobserved`);
  return createCountCard(name, `${totals.in} in`, details.join(", "));
}

/** Render occupancy and line totals from `retained`, which has the latest message of each topic. */
function renderCounts(retained) {
  getElement("counts").replaceChildren(
    createOccupancyCard("People", retained.occupancy),
    ...scene.zones.map(({ name }) => createOccupancyCard(name, retained[`zones/${name}`])),
    ...scene.lines.map(({ name }) => createLineCard(name, retained[`lines/${name}`])),
  );
}

function createScoreRow({ label, score }) {
  return createHtmlElement("div", {}, label, createHtmlElement("meter", { value: score }), formatPercent(score));
}

function renderClassification(result, ageS) {
  getElement("label").textContent = result?.label ?? (scene.triggered ? "No trigger yet" : "No result");
  getElement("trigger-details").textContent =
    result && scene.triggered ? `Trigger ${result.id ?? ""}, ${Math.round(ageS)} s ago ${result.reason ?? ""}` : "";
  getElement("top-classes").replaceChildren(...(result?.top ?? []).map(createScoreRow));
}

function createStatistic(name, value) {
  return createHtmlElement("div", {}, createHtmlElement("dt", {}, name), createHtmlElement("dd", {}, value));
}

function renderStatistics(statistics) {
  const list = getElement("statistics");
  if (!statistics) {
    list.replaceChildren();
    return;
  }
  list.replaceChildren(
    createStatistic("Ticks per second", statistics.rate_hz.toFixed(1)),
    createStatistic("Latency", `${Math.round(statistics.latency_ms)} ms`),
    createStatistic("Views saved", formatPercent(1 - statistics.encoded_fraction)),
    createStatistic("Decoding saved", formatPercent(1 - statistics.decoded_fraction)),
  );
}

/** Return the CSS class of a camera's button and map marker. */
function getCameraState(cameraIndex, faultReasons) {
  if (faultReasons[cameraIndex]) return "masked";
  return selectedCameraIndices.includes(cameraIndex) ? "selected" : "";
}

function renderCameraButtons(cameraStates, faultReasons) {
  [...getElement("cameras").children].forEach((button, cameraIndex) => {
    button.className = cameraStates[cameraIndex];
    button.ariaPressed = cameraIndex === pinnedCameraIndex;
    button.lastChild.textContent = faultReasons[cameraIndex] ?? (faultReasons.length ? "online" : "unknown");
  });
}

/** Render a response of /state. After a failed request, only `status` is given. */
function renderState({ status, fault_reasons: faultReasons = [], retained = {}, result, age_s: ageS, statistics }) {
  Object.assign(getElement("status"), { textContent: status, className: status });
  renderStatistics(statistics);
  if (!scene) return;

  // The response to a trigger is displayed until the next one; other results expire.
  const currentResult = ageS < MAX_RESULT_AGE_S || scene.triggered ? result : undefined;
  const selectedCameraIds = currentResult?.cameras ?? [];
  selectedCameraIndices = selectedCameraIds.map((id) => scene.cameras.findIndex((camera) => camera.id === id));
  const cameraStates = scene.cameras.map((_, cameraIndex) => getCameraState(cameraIndex, faultReasons));
  renderCameraButtons(cameraStates, faultReasons);
  if (floorMap) {
    floorMap.update(currentResult, cameraStates);
    renderCounts(retained);
  } else {
    renderClassification(currentResult, ageS);
  }
}

async function pollState() {
  try {
    if (!scene) await initializePage();
    const state = await fetchJson("state");
    runId ??= state.run_id;
    if (state.run_id !== runId) location.reload(); // The process has restarted, possibly with another rig file.
    renderState(state);
    await sleep(STATE_POLL_INTERVAL_MS);
  } catch (error) {
    renderState({ status: error instanceof HttpError ? error.message : "unreachable" });
    await sleep(RETRY_INTERVAL_MS);
  }
}

async function loadPreview(cameraIndex) {
  const { id } = scene.cameras[cameraIndex];
  const blob = await fetchResource(`view${cameraIndex}.jpg`).then((response) => response.blob(), () => null);
  if (!blob?.size) return createHtmlElement("figure", {}, `No image from ${id}.`);
  const image = createHtmlElement("img", { src: URL.createObjectURL(blob), alt: `Preview of ${id}` });
  await image.decode();
  URL.revokeObjectURL(image.src);
  return createHtmlElement("figure", {}, image, createHtmlElement("small", {}, id));
}

async function pollPreviews() {
  const cameraIndices = new Set(getElement("preview-selected").checked ? selectedCameraIndices : []);
  if (pinnedCameraIndex !== null) cameraIndices.add(pinnedCameraIndex);
  const previews = await Promise.all([...cameraIndices].map(loadPreview));
  getElement("previews").replaceChildren(...previews);
  await sleep(PREVIEW_POLL_INTERVAL_MS);
}

async function repeatWhileVisible(poll) {
  while (true) {
    await (document.hidden ? sleep(RETRY_INTERVAL_MS) : poll());
  }
}

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  // A token is printable ASCII; other characters could make the Authorization header invalid.
  sessionStorage.token = getElement("token").value.replace(/[^!-~]/g, "");
};
repeatWhileVisible(pollState);
repeatWhileVisible(pollPreviews);
