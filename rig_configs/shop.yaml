# A simulated shop: six small wide-angle cameras under a 3 m ceiling, four shelves and a counter.
version: 1
name: shop
task: detection
views: 3
rate_hz: 10
floor:
  area: [[0, 0], [14, 0], [14, 9], [0, 9]]
  obstacles:
    - {polygon: [[2, 2.4], [6, 2.4], [6, 3.1], [2, 3.1]], height: 2}
    - {polygon: [[2, 5.6], [6, 5.6], [6, 6.3], [2, 6.3]], height: 2}
    - {polygon: [[8, 2.4], [11.5, 2.4], [11.5, 3.1], [8, 3.1]], height: 2}
    - {polygon: [[8, 5.6], [11.5, 5.6], [11.5, 6.3], [8, 6.3]], height: 2.2}
    - {polygon: [[6, 8.2], [8.5, 8.2], [8.5, 9], [6, 9]], height: 1}
cameras:
  - id: C1
    url: ${CAMERAS:-simulator://crowd}/C1
    calibration:
      size: [384, 216]
      matrix: [[192, 0, 191.5], [0, 192, 107.5], [0, 0, 1]]
      model: fisheye
      distortion: [-0.02, 0, 0, 0]
      rvec: [1.868218, -0.971005, 0.588268]
      tvec: [0.07313, 2.85255, 1.01864]
  - id: C2
    url: ${CAMERAS:-simulator://crowd}/C2
    calibration:
      size: [384, 216]
      matrix: [[192, 0, 191.5], [0, 192, 107.5], [0, 0, 1]]
      model: fisheye
      distortion: [-0.02, 0, 0, 0]
      rvec: [1.868218, 0.971005, -0.588268]
      tvec: [-8.11796, -2.45264, 11.17422]
  - id: C3
    url: ${CAMERAS:-simulator://crowd}/C3
    calibration:
      size: [384, 216]
      matrix: [[192, 0, 191.5], [0, 192, 107.5], [0, 0, 1]]
      model: fisheye
      distortion: [-0.02, 0, 0, 0]
      rvec: [1.0801, 2.078118, -1.258995]
      tvec: [0.75224, -4.84723, 15.75812]
  - id: C4
    url: ${CAMERAS:-simulator://crowd}/C4
    calibration:
      size: [384, 216]
      matrix: [[192, 0, 191.5], [0, 192, 107.5], [0, 0, 1]]
      model: fisheye
      distortion: [-0.02, 0, 0, 0]
      rvec: [1.0801, -2.078118, 1.258995]
      tvec: [7.29258, 0.45796, 5.60255]
  - id: C5
    url: ${CAMERAS:-simulator://crowd}/C5
    calibration:
      size: [384, 216]
      matrix: [[192, 0, 191.5], [0, 192, 107.5], [0, 0, 1]]
      model: fisheye
      distortion: [-0.02, 0, 0, 0]
      rvec: [2.239086, 0.0, 0.0]
      tvec: [-6.9, 2.47858, 1.70196]
  - id: C6
    url: ${CAMERAS:-simulator://crowd}/C6
    calibration:
      size: [384, 216]
      matrix: [[192, 0, 191.5], [0, 192, 107.5], [0, 0, 1]]
      model: fisheye
      distortion: [-0.02, 0, 0, 0]
      rvec: [1.642119, 1.642119, -0.85661]
      tvec: [-4.5, -5.43573, 13.0343]
mqtt:
  host: ${MQTT_HOST:-127.0.0.1}
  port: ${MQTT_PORT:-1883}
