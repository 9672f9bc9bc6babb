// An SVG viewport with pan, zoom and draggable handles. Points are [x, y] in SVG coordinates.

import { createSvgElement } from "./elements.js";

const PRIMARY_BUTTON = 0;
const DRAG_THRESHOLD_PX = 4;
const HANDLE_RADIUS_PX = 7;
const FONT_SIZE_PX = 14;
const TEXT_OFFSET_PX = { x: 9, y: -7 };
const ZOOM_STEP = 1.25;

export class Viewport {
  viewBox = null; // [left, top, width, height]
  #svg;
  #listeners;
  #backgroundLayer = createSvgElement("g");
  #foregroundLayer = createSvgElement("g");
  #handleByElement = new Map();
  #unitsPerPixel = 1;

  // `listeners` has onClick(point), onDragStart(), onDragEnd() and onRedraw(). The drag events concern handles only.
  constructor(svg, listeners) {
    this.#svg = svg;
    this.#listeners = listeners;
    svg.append(this.#backgroundLayer, this.#foregroundLayer);
    svg.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    svg.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    svg.addEventListener("contextmenu", (event) => {
      event.preventDefault();
      this.#handleByElement.get(event.target)?.onRemove();
    });
  }

  setViewBox(viewBox) {
    this.viewBox = viewBox;
    this.#svg.setAttribute("viewBox", viewBox.join(" "));
  }

  // The image element is reused while `href` is unchanged, so that the image is not fetched again.
  setBackground(href, [x, y, width, height]) {
    if (this.#backgroundLayer.firstChild?.getAttribute("href") !== href) {
      this.#backgroundLayer.replaceChildren(createSvgElement("image", { href }));
    }
    for (const [name, value] of Object.entries({ x, y, width, height })) {
      this.#backgroundLayer.firstChild.setAttribute(name, value);
    }
  }

  // Remove everything except the background.
  clear() {
    this.#foregroundLayer.replaceChildren();
    this.#handleByElement.clear();
    this.#unitsPerPixel = 1 / this.#svg.getScreenCTM().a;
  }

  drawPolyline(className, points) {
    this.#foregroundLayer.append(createSvgElement("polyline", { class: className, points: points.join(" ") }));
  }

  drawPolygon(className, points) {
    this.#foregroundLayer.append(createSvgElement("polygon", { class: className, points: points.join(" ") }));
  }

  drawText([x, y], text) {
    const transform = `translate(${x} ${y}) scale(${this.#unitsPerPixel})`;
    const element = createSvgElement("text", { ...TEXT_OFFSET_PX, transform, "font-size": FONT_SIZE_PX });
    element.textContent = text;
    this.#foregroundLayer.append(element);
  }

  // The optional `handle` makes the circle interactive. It has onMove(point), onRemove() and optionally onSelect().
  drawCircle(className, [cx, cy], handle) {
    const element = createSvgElement("circle", { class: className, cx, cy, r: HANDLE_RADIUS_PX * this.#unitsPerPixel });
    this.#foregroundLayer.append(element);
    this.#handleByElement.set(element, handle);
  }

  #getEventPoint(event) {
    const svgFromScreen = this.#svg.getScreenCTM().inverse();
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svgFromScreen);
    return [x, y];
  }

  // Zoom about the pointer.
  #handleWheel(event) {
    event.preventDefault();
    const [x, y] = this.#getEventPoint(event);
    const [left, top, width, height] = this.viewBox;
    const factor = ZOOM_STEP ** Math.sign(event.deltaY);
    this.setViewBox([x + (left - x) * factor, y + (top - y) * factor, width * factor, height * factor]);
    this.#listeners.onRedraw();
  }

  // A drag moves the handle under the pointer, or else pans. Without a drag, the gesture is a click.
  #handlePointerDown(downEvent) {
    if (downEvent.button !== PRIMARY_BUTTON) return;
    const handle = this.#handleByElement.get(downEvent.target);
    const downPoint = this.#getEventPoint(downEvent);
    const gestureController = new AbortController();
    let isDragging = false;

    const handlePointerMove = (event) => {
      if (!isDragging) {
        const distancePx = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY);
        if (distancePx < DRAG_THRESHOLD_PX) return;
        if (handle) this.#listeners.onDragStart();
        isDragging = true;
      }
      const [x, y] = this.#getEventPoint(event);
      const [left, top, width, height] = this.viewBox;
      if (handle) handle.onMove([x, y]);
      else this.setViewBox([left + downPoint[0] - x, top + downPoint[1] - y, width, height]);
      this.#listeners.onRedraw();
    };
    const handlePointerUp = () => {
      gestureController.abort();
      if (isDragging && handle) this.#listeners.onDragEnd();
      else if (handle) handle.onSelect?.();
      else if (!isDragging) this.#listeners.onClick(downPoint);
    };
    window.addEventListener("pointermove", handlePointerMove, { signal: gestureController.signal });
    window.addEventListener("pointerup", handlePointerUp, { signal: gestureController.signal });
  }
}
