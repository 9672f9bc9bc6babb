name: bench
task: classification
views: 2
cameras:
- {id: C1, url: '${CAMERAS:-rtsp://127.0.0.1:1}/C1'}
- {id: C2, url: '${CAMERAS:-rtsp://127.0.0.1:1}/C2'}
- {id: C3, url: '${CAMERAS:-rtsp://127.0.0.1:1}/C3'}
- id: C4
  url: ${CAMERAS:-rtsp://127.0.0.1:1}/C4
  crop: [0.5, 0, 1, 1]
mqtt: {host: 127.0.0.1, port: '${MQTT_PORT:-1}'}
threshold: 0.6
home_assistant: {prefix: ha}
trigger: {delay_s: 0.4}
