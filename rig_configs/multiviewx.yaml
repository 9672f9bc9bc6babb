# The six cameras of MultiviewX (Hou, Zheng and Gould, ECCV 2020), a synthetic scene.
# Its world frame is left-handed, so visible points have negative depth; fewview detects this.
version: 1
name: multiviewx
task: detection
views: 3
rate_hz: 10
floor:
  area: [[0, 0], [25, 0], [25, 16], [0, 16]]
cameras:
  - id: C1
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C1
    calibration:
      size: [1920, 1080]
      matrix: [[900, 0, 960.001], [0, 900, 540], [0, 0, 1]]
      distortion: [-0.000001, 0.000003, 0, 0, -0.000001]
      rvec: [0.000001, -2.016562, -2.40896]
      tvec: [6.67001, 0.29787, -15.87501]
  - id: C2
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C2
    calibration:
      size: [1920, 1080]
      matrix: [[900, 0, 960.001], [0, 900, 539.999], [0, 0, 1]]
      distortion: [0.000002, -0.000004, 0, 0, 0.000002]
      rvec: [-1.353955, 0.42005, 0.5613]
      tvec: [-2.96428, -3.14083, 2.74507]
  - id: C3
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C3
    calibration:
      size: [1920, 1080]
      matrix: [[900, 0, 960], [0, 900, 540], [0, 0, 1]]
      distortion: [-0.000001, 0.000002, 0, 0, -0.000001]
      rvec: [-1.393767, -0.254547, -0.299092]
      tvec: [-16.1842, -1.63532, -5.53982]
  - id: C4
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C4
    calibration:
      size: [1920, 1080]
      matrix: [[900, 0, 959.999], [0, 900, 540.001], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [-0.556151, -1.659128, -1.993136]
      tvec: [7.45759, 2.92669, -29.90424]
  - id: C5
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C5
    calibration:
      size: [1920, 1080]
      matrix: [[899.999, 0, 960], [0, 900, 540], [0, 0, 1]]
      distortion: [0, -0.000001, 0, 0, 0.000001]
      rvec: [-1.206502, -0.875005, -1.044905]
      tvec: [-14.55787, 1.01109, -20.55512]
  - id: C6
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C6
    calibration:
      size: [1920, 1080]
      matrix: [[900, 0, 960], [0, 900, 540], [0, 0, 1]]
      distortion: [0, 0, 0, 0, 0]
      rvec: [-1.144766, 0.944753, 1.163186]
      tvec: [7.52758, -2.78692, 1.8176]
mqtt:
  host: ${MQTT_HOST:-127.0.0.1}
  port: ${MQTT_PORT:-1883}
