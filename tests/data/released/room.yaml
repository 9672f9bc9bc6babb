version: 1
name: room
views: 2
floor:
  area:
  - [0, 0]
  - [5, 0]
  - [5, 4]
  - [0, 4]
cameras:
- id: C1
  url: ${CAMERAS:-rtsp://127.0.0.1:1}/C1
  calibration:
    size: [256, 160]
    matrix:
    - [170, 0, 127.5]
    - [0, 170, 79.5]
    - [0, 0, 1]
    rvec: [1.8515933914729807, -0.905584342447082, 0.5731199281847112]
    tvec: [0.04385290096535144, 1.641373228772315, 3.543158315252999]
- id: C2
  url: ${CAMERAS:-rtsp://127.0.0.1:1}/C2
  calibration:
    size: [256, 160]
    matrix:
    - [170, 0, 127.5]
    - [0, 170, 79.5]
    - [0, 0, 1]
    rvec: [1.8769030369709407, 0.9179628801872745, -0.5629455121627864]
    tvec: [-3.113555968539954, -0.07061887799546478, 7.196581285919023]
    distortion: [-0.2, 0.03, 0, 0, 0]
- id: C3
  url: ${CAMERAS:-rtsp://127.0.0.1:1}/C3
  calibration:
    size: [256, 160]
    matrix:
    - [170, 0, 127.5]
    - [0, 170, 79.5]
    - [0, 0, 1]
    rvec: [0.0, 2.698067477022174, -1.609358968820989]
    tvec: [2.5, -0.6863262101726099, 7.584784527805]
    model: fisheye
    distortion: [0.02, 0, 0, 0]
mqtt: {host: 127.0.0.1, port: '${MQTT_PORT:-1}'}
rate_hz: 10
coverage_s: 1
decoding_price: 1
decoder: software
zones:
- name: "caf\xE9 till"
  polygon:
  - [0.3, 0.3]
  - [2.5, 0.3]
  - [2.5, 3.7]
  - [0.3, 3.7]
lines:
- name: middle
  start: [2.5, 0]
  end: [2.5, 4]
home_assistant: true
