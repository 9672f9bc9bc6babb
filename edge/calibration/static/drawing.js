// Draws the annotations and the server's results in the two viewports.

import { getActiveTool, getCameraIndex } from "./controls.js";
import { createImageTransform, floorTransform } from "./coordinates.js";

const DIRECTION_MARKER_LENGTH_M = 0.6;
const FLOOR_MARGIN_M = 3;
const DEFAULT_FLOOR_BOUNDS = [[0, 0], [10, 10]];
const TARGET_GRID_LINE_COUNT = 15;

export function fitImageViewport(store, viewport) {
  viewport.setViewBox([0, 0, ...store.camera.size]);
}

// Show the plan if there is one, and otherwise the bounding box of the area and the points.
export function fitFloorViewport(store, viewport) {
  if (store.planSize) {
    viewport.setViewBox(computePlanBox(store));
    return;
  }
  const points = [...store.annotations.area, ...store.floorPointEntries.map(([, point]) => point)];
  const svgPoints = (points.length > 2 ? points : DEFAULT_FLOOR_BOUNDS).map(floorTransform.toSvg);
  const xs = svgPoints.map(([x]) => x);
  const ys = svgPoints.map(([, y]) => y);
  const left = Math.min(...xs) - FLOOR_MARGIN_M;
  const top = Math.min(...ys) - FLOOR_MARGIN_M;
  viewport.setViewBox([left, top, Math.max(...xs) + FLOOR_MARGIN_M - left, Math.max(...ys) + FLOOR_MARGIN_M - top]);
}

export function drawImage(store, viewport) {
  const transform = createImageTransform(store.camera.size);
  const context = { store, viewport, transform };
  viewport.clear();
  viewport.setBackground(`view${getCameraIndex()}.jpg`, [0, 0, ...store.camera.size]);
  for (const { category, points, label } of store.results.cameras[store.camera.id]?.overlay ?? []) {
    viewport.drawPolyline(category, points.map(transform.toSvg));
    if (label) viewport.drawText(transform.toSvg(points[0]), label);
  }
  for (const vertices of store.view.ignore) drawEditablePolygon(context, "ignore", vertices);
  for (const [pointId, point] of Object.entries(store.view.clicks)) {
    drawEditablePoint(context, pointId, point, () => delete store.view.clicks[pointId]);
  }
}

export function drawFloor(store, viewport) {
  const context = { store, viewport, transform: floorTransform };
  viewport.clear();
  if (store.planSize) viewport.setBackground("plan.jpg", computePlanBox(store));
  if (!store.isPlanUnscaled) drawGrid(viewport);
  drawEditablePolygon(context, "area", store.annotations.area);
  for (const { polygon } of store.annotations.obstacles) drawEditablePolygon(context, "obstacle", polygon);
  for (const regionType of ["zone", "line"]) {
    for (const region of store.getRegions(regionType)) drawRegion(context, regionType, region);
  }
  for (const [pointId, point] of store.floorPointEntries) {
    drawEditablePoint(context, pointId, point, () => store.removePoint(pointId));
  }
  for (const [cameraId, { position }] of Object.entries(store.results.cameras)) {
    if (!position) continue;
    viewport.drawCircle("marker", floorTransform.toSvg(position));
    viewport.drawText(floorTransform.toSvg(position), cameraId);
  }
  if (store.scaleStart) viewport.drawCircle("marker", store.scaleStart);
}

function computePlanBox(store) {
  const { origin: originPx, metres: metersPerPixel } = store.planTransform;
  return [-originPx[0], -originPx[1], ...store.planSize].map((value) => value * metersPerPixel);
}

// The vertices have handles only while `tool` is active.
function drawEditablePolygon({ store, viewport, transform }, tool, vertices) {
  viewport.drawPolygon(tool, vertices.map(transform.toSvg));
  if (getActiveTool() !== tool) return;
  vertices.forEach((vertex, index) => {
    viewport.drawCircle(tool, transform.toSvg(vertex), {
      onMove: (svgPoint) => Object.assign(vertex, transform.fromSvg(svgPoint)),
      onRemove: () => store.edit(() => vertices.splice(index, 1)),
    });
  });
}

function drawEditablePoint({ store, viewport, transform }, pointId, point, removePoint) {
  if (getActiveTool() !== "points") return;
  const className = pointId === store.selectedPointId ? "point selected" : "point";
  viewport.drawCircle(className, transform.toSvg(point), {
    onMove: (svgPoint) => Object.assign(point, transform.fromSvg(svgPoint)),
    onSelect: () => store.selectPoint(pointId),
    onRemove: () => store.edit(removePoint),
  });
  viewport.drawText(transform.toSvg(point), pointId);
}

function drawRegion(context, regionType, { name, corners }) {
  drawEditablePolygon(context, regionType, corners);
  if (corners.length) context.viewport.drawText(floorTransform.toSvg(corners[0]), name);
  if (regionType === "line" && corners.length >= 2) drawDirectionMarker(context.viewport, corners);
}

// Draw a counting line's normal toward its "in" side.
function drawDirectionMarker(viewport, [[startX, startY], [endX, endY]]) {
  const midpoint = [(startX + endX) / 2, (startY + endY) / 2];
  const scale = DIRECTION_MARKER_LENGTH_M / (Math.hypot(endX - startX, endY - startY) || 1);
  const tip = [midpoint[0] - scale * (endY - startY), midpoint[1] + scale * (endX - startX)];
  viewport.drawPolyline("line", [midpoint, tip].map(floorTransform.toSvg));
  viewport.drawText(floorTransform.toSvg(tip), "in");
}

// The spacing is a power of ten. The grid extends beyond the view box, whose aspect ratio differs from the element's.
function drawGrid(viewport) {
  const [left, top, width, height] = viewport.viewBox;
  const extent = Math.max(width, height);
  const spacing = 10 ** Math.round(Math.log10(extent / TARGET_GRID_LINE_COUNT));
  const computeTicks = (start) => {
    const firstIndex = Math.floor((start - extent) / spacing);
    return Array.from({ length: (3 * extent) / spacing }, (_, index) => (firstIndex + index) * spacing);
  };
  for (const x of computeTicks(left)) viewport.drawPolyline("grid", [[x, top - extent], [x, top + 2 * extent]]);
  for (const y of computeTicks(top)) viewport.drawPolyline("grid", [[left - extent, y], [left + 2 * extent, y]]);
  viewport.drawText([0, 0], `0, 0 (grid spacing ${Number(spacing.toPrecision(1))} m)`);
}
