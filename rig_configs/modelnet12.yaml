# Twelve cameras in a ring, at 30 degrees of elevation, as MVCNN (Su et al., ICCV 2015) renders ModelNet.
version: 1
name: modelnet12
task: classification
views: 2
rate_hz: 5
cameras:
  - id: C1
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C1
  - id: C2
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C2
  - id: C3
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C3
  - id: C4
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C4
  - id: C5
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C5
  - id: C6
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C6
  - id: C7
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C7
  - id: C8
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C8
  - id: C9
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C9
  - id: C10
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C10
  - id: C11
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C11
  - id: C12
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C12
mqtt:
  host: ${MQTT_HOST:-127.0.0.1}
  port: ${MQTT_PORT:-1883}
