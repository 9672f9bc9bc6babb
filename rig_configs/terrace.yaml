# The four cameras of the Terrace recording (CVLab, EPFL: Fleuret, Berclaz, Lengagne and Fua).
# Converted from Tsai's model; the fitted distortion matches it within 0.05 pixels.
version: 1
name: terrace
task: detection
views: 2
rate_hz: 10
floor:
  area: [[-0.5, -1.5], [7.0, -1.5], [7.0, 9.5], [-0.5, 9.5]]
cameras:
  - id: C1
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C1
    calibration:
      size: [720, 576]
      matrix: [[876.605, 0, 366.515], [0, 876.605, 305.833], [0, 0, 1]]
      distortion: [-0.232045, 0.152233, 0, 0, -0.087351]
      rvec: [1.805178, 0.502607, -0.345029]
      tvec: [-4.84419, 0.55109, 4.96674]
  - id: C2
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C2
    calibration:
      size: [720, 576]
      matrix: [[849.093, 0, 360.228], [0, 849.093, 255.167], [0, 0, 1]]
      distortion: [-0.197364, 0.11086, 0, 0, -0.055635]
      rvec: [1.752245, -0.673415, 0.515075]
      tvec: [-0.06543, 1.59481, 2.11364]
  - id: C3
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C3
    calibration:
      size: [720, 576]
      matrix: [[865.357, 0, 355.506], [0, 865.357, 241.206], [0, 0, 1]]
      distortion: [-0.139013, 0.056343, 0, 0, -0.022491]
      rvec: [0.472023, 2.259529, -1.781927]
      tvec: [1.97828, -0.94028, 12.39775]
  - id: C4
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C4
    calibration:
      size: [720, 576]
      matrix: [[871.609, 0, 349.154], [0, 871.609, 245.786], [0, 0, 1]]
      distortion: [-0.174513, 0.087663, 0, 0, -0.040999]
      rvec: [0.536804, -2.198754, 1.721638]
      tvec: [4.67375, -0.02574, 8.4156]
mqtt:
  host: ${MQTT_HOST:-127.0.0.1}
  port: ${MQTT_PORT:-1883}
