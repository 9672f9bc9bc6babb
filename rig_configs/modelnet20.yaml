# Twenty cameras at the vertices of a dodecahedron, as RotationNet (Kanezaki et al., CVPR 2018) renders ModelNet.
version: 1
name: modelnet20
task: classification
arrangement: dodecahedron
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
  - id: C13
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C13
  - id: C14
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C14
  - id: C15
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C15
  - id: C16
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C16
  - id: C17
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C17
  - id: C18
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C18
  - id: C19
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C19
  - id: C20
    url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C20
mqtt:
  host: ${MQTT_HOST:-127.0.0.1}
  port: ${MQTT_PORT:-1883}
