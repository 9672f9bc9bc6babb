// The floor map. It is drawn in pixel coordinates, so that markers and text have the same size on every screen.

import { createSvgElement } from "./elements.js";

const TRAIL_DURATION_S = 6;
const MARGIN_PX = 26;
const FONT_SIZE_PX = 13;
const CAMERA_RADIUS_PX = 6;
const ARROW_LENGTH_PX = 18;
const ARROWHEAD_ANGLE_RAD = 0.45;
const ARROWHEAD_LENGTH_FRACTION = 0.65;
const PERSON_RADIUS_M = 0.22;
const MIN_PERSON_RADIUS_PX = 3.5;
const MIN_ROTATION_GAIN = 1.25; // The map is rotated by 90 degrees if that increases its scale by more than this.
const GOLDEN_ANGLE_DEG = 137.5; // Gives consecutive track ids distinct hues.
const AXES = [0, 1];

export class FloorMap {
  /** Draw `scene`, the response of /scene, into the element `svg`. */
  constructor(svg, scene) {
    this.svg = svg;
    this.scene = scene;
    this.trails = new Map(); // From track id to its recent [{ time, point }].
    this.result = undefined;
    this.cameraStates = [];
    this.drawScene();
    addEventListener("resize", () => {
      this.drawScene();
      this.update(this.result, this.cameraStates);
    });
  }

  /** Draw the people in `result`, or none if it is undefined. `cameraStates` has a CSS class for each camera. */
  update(result, cameraStates) {
    this.result = result;
    this.cameraStates = cameraStates;
    this.cameraGroups.forEach((group, index) => group.setAttribute("class", `camera ${cameraStates[index]}`));
    this.peopleGroup.replaceChildren();
    if (!result) return;
    this.pruneTrails(result.time);
    for (const detection of result.detections) {
      this.drawPerson(detection, result.time);
    }
  }

  /** Redraw the static layers at the current size of the container. */
  drawScene() {
    const { svg, scene } = this;
    this.updateProjection();
    svg.replaceChildren(this.createPolygons("area", [scene.floor.area]));
    this.cameraGroups = scene.cameras.map((camera) => this.createCamera(camera));
    this.peopleGroup = createSvgElement("g");
    const arrowLengthM = ARROW_LENGTH_PX / this.pixelsPerMeter;
    svg.append(
      ...this.cameraGroups,
      ...scene.floor.obstacles.map(({ polygon }) => this.createPolygons("obstacle", [polygon])),
      ...scene.zones.map(({ polygon }) => this.createPolygons("zone", [polygon])),
      ...scene.lines.map(({ start, end }) =>
        this.createPolylines("line", [[start, end], ...computeInwardArrow(start, end, arrowLengthM)]),
      ),
      this.peopleGroup,
      ...scene.zones.map(({ name, polygon }) => this.createLabel(computeMeanPoint(polygon), name, 4)),
      ...scene.lines.map(({ name, start }) => this.createLabel(start, name, -8)),
    );
  }

  /** Fit the floor and the cameras into the container, and set `projectPoint`, which maps meters to pixels. */
  updateProjection() {
    const { svg, scene } = this;
    const width = svg.parentElement.clientWidth;
    const maxHeight = parseFloat(getComputedStyle(svg).maxHeight);
    const points = [...scene.floor.area, ...scene.cameras.map(({ position }) => position)];
    const upright = fitPoints(points, ([x, y]) => [x, -y], width, maxHeight);
    const rotated = fitPoints(points, ([x, y]) => [y, x], width, maxHeight);
    const shouldRotate = rotated.scale > MIN_ROTATION_GAIN * upright.scale;
    const { orientPoint, origin, extent, scale } = shouldRotate ? rotated : upright;
    const offset = [(width - extent[0] * scale) / 2, MARGIN_PX];
    this.pixelsPerMeter = scale;
    this.projectPoint = (point) =>
      orientPoint(point).map((value, axis) => (value - origin[axis]) * scale + offset[axis]);
    svg.setAttribute("height", extent[1] * scale + 2 * MARGIN_PX);
  }

  createCamera({ id, position, footprint }) {
    const [cx, cy] = this.projectPoint(position);
    const group = createSvgElement("g");
    group.append(
      this.createPolygons("footprint", footprint),
      createSvgElement("circle", { cx, cy, r: CAMERA_RADIUS_PX }),
      this.createLabel(position, id, -10),
    );
    return group;
  }

  createPolygons(className, polygons) {
    return this.createPolylines(className, polygons, true);
  }

  createPolylines(className, polylines, isClosed = false) {
    const subpaths = polylines.map((points) => `M${points.map(this.projectPoint).join("L")}${isClosed ? "Z" : ""}`);
    return createSvgElement("path", { class: className, d: subpaths.join("") });
  }

  createLabel(point, text, offsetYPx) {
    const [x, y] = this.projectPoint(point);
    const label = createSvgElement("text", { x, y: y + offsetYPx, "font-size": FONT_SIZE_PX });
    label.textContent = text;
    return label;
  }

  pruneTrails(time) {
    for (const [trackId, trail] of this.trails) {
      while (trail.length && Math.abs(time - trail[0].time) > TRAIL_DURATION_S) trail.shift();
      if (!trail.length) this.trails.delete(trackId);
    }
  }

  drawPerson({ id, x, y }, time) {
    const trail = this.trails.get(id) ?? [];
    if (trail.at(-1)?.time !== time) trail.push({ time, point: [x, y] });
    this.trails.set(id, trail);

    const color = `hsl(${(id * GOLDEN_ANGLE_DEG) % 360} 75% 68%)`;
    const trailPath = this.createPolylines("trail", [trail.map(({ point }) => point)]);
    trailPath.setAttribute("stroke", color);
    const [cx, cy] = this.projectPoint([x, y]);
    const radius = Math.max(PERSON_RADIUS_M * this.pixelsPerMeter, MIN_PERSON_RADIUS_PX);
    this.peopleGroup.append(trailPath, createSvgElement("circle", { class: "person", cx, cy, r: radius, fill: color }));
  }
}

/** Return the bounding box of `points` after `orientPoint`, and the largest scale at which it fits the given size. */
function fitPoints(points, orientPoint, width, height) {
  const oriented = points.map(orientPoint);
  const origin = AXES.map((axis) => Math.min(...oriented.map((point) => point[axis])));
  const extent = AXES.map((axis) => Math.max(...oriented.map((point) => point[axis])) - origin[axis]);
  const scale = Math.min((width - 2 * MARGIN_PX) / extent[0], (height - 2 * MARGIN_PX) / extent[1]);
  return { orientPoint, origin, extent, scale };
}

function computeMeanPoint(points) {
  return AXES.map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
}

/** Return the shaft and the head, as polylines, of an arrow from a line's midpoint in its `in` direction. */
function computeInwardArrow(start, end, length) {
  const [x, y] = computeMeanPoint([start, end]);
  const normalAngle = Math.atan2(end[1] - start[1], end[0] - start[0]) + Math.PI / 2;
  const computePoint = (angleOffset, lengthFraction) => [
    x + lengthFraction * length * Math.cos(normalAngle + angleOffset),
    y + lengthFraction * length * Math.sin(normalAngle + angleOffset),
  ];
  const tip = computePoint(0, 1);
  const leftCorner = computePoint(ARROWHEAD_ANGLE_RAD, ARROWHEAD_LENGTH_FRACTION);
  const rightCorner = computePoint(-ARROWHEAD_ANGLE_RAD, ARROWHEAD_LENGTH_FRACTION);
  return [[[x, y], tip], [leftCorner, tip, rightCorner]];
}
