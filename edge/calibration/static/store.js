// The page's state, with undo. `annotations` has the keys of `Annotations` in annotations.py.

import { getCameraIndex } from "./controls.js";

const UNSCALED_PLAN_WIDTH_M = 20;

export class Store {
  results = { cameras: {}, camera_pairs: [] };
  selectedPointId = null;
  isPolygonOpen = false; // Whether the next vertex extends the last polygon.
  scaleStart = null; // The scale tool's first click, in SVG coordinates.
  #undoStack = [];
  #listeners;

  // `listeners` has onEdit() and onSelect().
  constructor(session, listeners) {
    this.cameras = session.cameras;
    this.planSize = session.plan_size;
    this.annotations = session.annotations;
    this.savedJson = this.serialize();
    this.#listeners = listeners;
  }

  get camera() {
    return this.cameras[getCameraIndex()];
  }

  get view() {
    return this.annotations.views[this.camera.id];
  }

  // Until the scale is set, the plan has a nominal width, and its origin is the bottom left corner.
  get planTransform() {
    const [width, height] = this.planSize;
    return this.annotations.plan ?? { origin: [0, height], metres: UNSCALED_PLAN_WIDTH_M / width };
  }

  get isPlanUnscaled() {
    return Boolean(this.planSize) && !this.annotations.plan;
  }

  get hasUnsavedChanges() {
    return this.savedJson !== this.serialize();
  }

  // The [id, [x, y]] entries of the points that have both floor coordinates.
  get floorPointEntries() {
    return Object.entries(this.annotations.points).filter(([pointId]) => this.hasFloorCoordinates(pointId));
  }

  serialize() {
    return JSON.stringify(this.annotations);
  }

  hasFloorCoordinates(pointId) {
    return !this.annotations.points[pointId].includes(null);
  }

  // `regionType` is "zone" or "line".
  getRegions(regionType) {
    return this.annotations[`${regionType}s`];
  }

  removeEmptyRegions(regionType) {
    this.annotations[`${regionType}s`] = this.getRegions(regionType).filter(({ corners }) => corners.length);
  }

  pushUndoState() {
    this.#undoStack.push(JSON.stringify([this.annotations, this.isPolygonOpen]));
  }

  // Run `mutate` as one undoable edit.
  edit(mutate) {
    this.pushUndoState();
    mutate();
    this.#listeners.onEdit();
  }

  undo() {
    if (this.#undoStack.length) [this.annotations, this.isPolygonOpen] = JSON.parse(this.#undoStack.pop());
    if (!(this.selectedPointId in this.annotations.points)) this.selectedPointId = null;
    this.#listeners.onEdit();
  }

  selectPoint(pointId) {
    this.selectedPointId = pointId;
    this.#listeners.onSelect();
  }

  // Add a point without coordinates, and select it. Ids are strings, like all object keys.
  addPoint() {
    this.selectedPointId = String(Math.max(0, ...Object.keys(this.annotations.points)) + 1);
    this.annotations.points[this.selectedPointId] = [null, null];
  }

  removePoint(pointId) {
    delete this.annotations.points[pointId];
    for (const view of Object.values(this.annotations.views)) delete view.clicks[pointId];
    this.selectedPointId = null;
  }

  // Return the open element of `polygons`. If there is none, append `emptyPolygon` and open it.
  getOpenPolygon(polygons, emptyPolygon) {
    if (!this.isPolygonOpen || !polygons.length) polygons.push(emptyPolygon);
    this.isPolygonOpen = true;
    return polygons.at(-1);
  }
}
