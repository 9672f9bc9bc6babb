// The edits that each tool makes on a click. `svgPoint` is the click's position in SVG coordinates.

import { getActiveTool, getElement, getToolInput, showStatus } from "./controls.js";
import { createImageTransform, floorTransform } from "./coordinates.js";
import { drawFloor, fitFloorViewport } from "./drawing.js";

const DEFAULT_OBSTACLE_HEIGHT_M = 1.8;

export function handleImageClick(store, svgPoint) {
  const tool = getActiveTool();
  const point = createImageTransform(store.camera.size).fromSvg(svgPoint);
  const isInImage = point.every((value) => value >= 0 && value <= 1);
  if (tool === "ignore") {
    store.edit(() => store.getOpenPolygon(store.view.ignore, []).push(point));
  } else if (tool === "points" && isInImage) {
    store.edit(() => {
      if (store.selectedPointId === null || store.selectedPointId in store.view.clicks) store.addPoint();
      store.view.clicks[store.selectedPointId] = point;
    });
  }
}

export function handleFloorClick(store, viewport, svgPoint) {
  const tool = getActiveTool();
  const point = floorTransform.fromSvg(svgPoint);
  if (tool === "scale") {
    handleScaleClick(store, viewport, svgPoint);
  } else if (store.isPlanUnscaled) {
    showStatus("Set the plan scale first.", true);
  } else if (tool === "area") {
    store.edit(() => store.annotations.area.push(point));
  } else if (tool === "obstacle") {
    const height = getElement("height").valueAsNumber || DEFAULT_OBSTACLE_HEIGHT_M;
    store.edit(() => store.getOpenPolygon(store.annotations.obstacles, { polygon: [], height }).polygon.push(point));
  } else if (tool === "zone" || tool === "line") {
    store.edit(() => addRegionVertex(store, tool, point));
  } else if (tool === "points") {
    store.edit(() => {
      if (store.selectedPointId === null || store.hasFloorCoordinates(store.selectedPointId)) store.addPoint();
      store.annotations.points[store.selectedPointId] = point;
    });
  }
}

function addRegionVertex(store, regionType, point) {
  store.removeEmptyRegions(regionType);
  const regions = store.getRegions(regionType);
  if (regionType === "line") store.isPolygonOpen = regions.at(-1)?.corners.length === 1;
  const name = createUniqueName(getElement("region-name").value.trim() || regionType, regions);
  store.getOpenPolygon(regions, { name, corners: [] }).corners.push(point);
}

function createUniqueName(baseName, regions) {
  const usedNames = new Set(regions.map(({ name }) => name));
  let name = baseName;
  for (let suffix = 2; usedNames.has(name); suffix++) name = `${baseName} ${suffix}`;
  return name;
}

// The first click becomes the origin. The second sets the scale.
function handleScaleClick(store, viewport, svgPoint) {
  const start = store.scaleStart;
  const distanceM = getElement("distance").valueAsNumber;
  store.scaleStart = start ? null : svgPoint;
  const scaleFactor = start ? distanceM / Math.hypot(svgPoint[0] - start[0], svgPoint[1] - start[1]) : NaN;
  if (!(distanceM > 0) || !Number.isFinite(scaleFactor)) {
    drawFloor(store, viewport);
    return;
  }
  store.edit(() => {
    rescalePlan(store, start, scaleFactor);
    getToolInput("points").checked = true;
    fitFloorViewport(store, viewport);
  });
}

// Annotations made on a scaled plan are transformed too, so that they stay on the same plan pixels.
function rescalePlan(store, svgOrigin, scaleFactor) {
  const { annotations } = store;
  const { origin: originPx, metres: metersPerPixel } = store.planTransform;
  if (annotations.plan) {
    const points = [
      ...store.floorPointEntries.map(([, point]) => point),
      ...[...annotations.zones, ...annotations.lines].flatMap(({ corners }) => corners),
      ...annotations.area,
      ...annotations.obstacles.flatMap(({ polygon }) => polygon),
    ];
    for (const point of points) {
      const svgPoint = floorTransform.toSvg(point).map((value, axis) => (value - svgOrigin[axis]) * scaleFactor);
      Object.assign(point, floorTransform.fromSvg(svgPoint));
    }
  }
  annotations.plan = {
    origin: originPx.map((value, axis) => value + svgOrigin[axis] / metersPerPixel),
    metres: metersPerPixel * scaleFactor,
  };
}
