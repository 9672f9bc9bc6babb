version: '1'
simulated: false
cropped: true
cameras:
- C1
- C2
- C3
- C4
