version: '1'
simulated: true
cropped: true
cameras:
- C1
- C2
- C3
- C4
