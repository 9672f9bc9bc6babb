"""OpenCV's standard and fisheye distortion models in numpy.

`cv2.projectPoints` always computes its Jacobian too, which makes it several times slower on a floor grid.
"""

import numpy as np

COEFFICIENT_COUNT = 14  # of the standard model
MIN_FISHEYE_RADIUS = 1e-8  # avoids a division by zero on the optical axis


def distort_standard(x: np.ndarray, y: np.ndarray, coefficients: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distorted x and y of rays at unit depth. `coefficients` are in OpenCV's order, and default to 0."""
    padding = (0.0,) * (COEFFICIENT_COUNT - len(coefficients))
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x_rad, tilt_y_rad = coefficients + padding
    if not any(coefficients):
        return x, y
    r2 = x * x + y * y
    radial_scale = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    if k4 or k5 or k6:
        radial_scale /= 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
    common_scale = radial_scale + 2 * p1 * y + 2 * p2 * x
    distorted_x = x * common_scale + r2 * (p2 + s1 + s2 * r2)
    distorted_y = y * common_scale + r2 * (p1 + s3 + s4 * r2)
    if not (tilt_x_rad or tilt_y_rad):
        return distorted_x, distorted_y

    cos_x, cos_y = np.cos([tilt_x_rad, tilt_y_rad])
    sin_x, sin_y = np.sin([tilt_x_rad, tilt_y_rad])
    depth = sin_y * distorted_x - cos_y * sin_x * distorted_y + cos_y * cos_x
    return cos_x * distorted_x / depth, (cos_y * distorted_y - sin_x * sin_y * distorted_x) / depth


def distort_fisheye(x: np.ndarray, y: np.ndarray, coefficients: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distorted x and y of rays at unit depth, by the Kannala-Brandt model with 0 or 4 `coefficients`."""
    k1, k2, k3, k4 = coefficients or (0, 0, 0, 0)
    radius = np.maximum(np.sqrt(x * x + y * y), MIN_FISHEYE_RADIUS)
    angle = np.arctan(radius)
    angle2 = angle * angle
    scale = angle * (1 + angle2 * (k1 + angle2 * (k2 + angle2 * (k3 + angle2 * k4)))) / radius
    return x * scale, y * scale
