# The seven cameras of Wildtrack (Chavdarova et al., CVPR 2018), in meters, for its undistorted frames.
# Unless CAMERAS and MQTT_HOST are set, this is the demo: a simulated crowd and an embedded broker.
version: 1
name: wildtrack
task: detection
views: 3
rate_hz: 10
floor:
  area: [[-3, -9], [9, -9], [9, 27], [-3, 27]]
zones:
  - {name: steps, polygon: [[-2.5, -8], [3, -8], [3, -2], [-2.5, -2]]}
  - {name: square, polygon: [[1, 12], [8, 12], [8, 21], [1, 21]]}
lines:
  - {name: middle, start: [-3, 6], end: [9, 6]}
web: true
cameras:
  - id: C1
    url: ${CAMERAS:-simulator://crowd}/C1
    calibration:
      size: [1920, 1080]
      matrix: [[1743.448, 0, 934.52], [0, 1735.157, 444.399], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [1.759099, 0.467101, -0.331699]
      tvec: [-5.25894, 0.45408, 9.86724]
  - id: C2
    url: ${CAMERAS:-simulator://crowd}/C2
    calibration:
      size: [1920, 1080]
      matrix: [[1707.267, 0, 978.131], [0, 1719.041, 417.019], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [0.616787, -2.145959, 1.657714]
      tvec: [11.95231, -3.36514, 20.4054]
  - id: C3
    url: ${CAMERAS:-simulator://crowd}/C3
    calibration:
      size: [1920, 1080]
      matrix: [[1738.714, 0, 906.567], [0, 1752.888, 462.035], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [0.551179, 2.229502, -1.772187]
      tvec: [0.55072, -2.13244, 19.92846]
  - id: C4
    url: ${CAMERAS:-simulator://crowd}/C4
    calibration:
      size: [1920, 1080]
      matrix: [[1725.277, 0, 995.014], [0, 1720.582, 520.419], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [1.664721, 0.966862, -0.693794]
      tvec: [0.42362, -0.45361, 11.06857]
  - id: C5
    url: ${CAMERAS:-simulator://crowd}/C5
    calibration:
      size: [1920, 1080]
      matrix: [[1708.657, 0, 936.092], [0, 1737.19, 465.182], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [1.213292, -1.477135, 1.277537]
      tvec: [8.36663, 0.85868, 6.00288]
  - id: C6
    url: ${CAMERAS:-simulator://crowd}/C6
    calibration:
      size: [1920, 1080]
      matrix: [[1742.978, 0, 1001.074], [0, 1746.014, 362.433], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [1.690738, -0.396836, 0.355197]
      tvec: [-3.38553, 0.62877, 10.44094]
  - id: C7
    url: ${CAMERAS:-simulator://crowd}/C7
    calibration:
      size: [1920, 1080]
      matrix: [[1732.467, 0, 931.256], [0, 1757.582, 459.434], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [1.643939, 1.126188, -0.727314]
      tvec: [-6.48946, -0.57225, 10.52768]
mqtt:
  host: ${MQTT_HOST:-embedded}
  port: ${MQTT_PORT:-1883}
