// Conversions between annotation coordinates and SVG coordinates.
//
// Image annotations are normalized to [0, 1], and their SVG coordinates are pixels.
// Floor annotations are in meters with y up, and their SVG coordinates are in meters with y down.

const MILLIMETERS_PER_METER = 1000;

export function createImageTransform([width, height]) {
  return {
    toSvg: ([x, y]) => [x * width, y * height],
    fromSvg: ([x, y]) => [x / width, y / height],
  };
}

export const floorTransform = {
  toSvg: ([x, y]) => [x, -y],
  fromSvg: ([x, y]) => [x, -y].map((value) => Math.round(MILLIMETERS_PER_METER * value) / MILLIMETERS_PER_METER),
};
