// DOM helpers, shared by the live page and the calibration page.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Create an HTML element with `properties`. String `children` are inserted as text, never parsed as HTML. */
export function createHtmlElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Create an SVG element with `attributes`. */
export function createSvgElement(tag, attributes = {}) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  return element;
}
