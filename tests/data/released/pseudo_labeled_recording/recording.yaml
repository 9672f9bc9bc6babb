{fps: 5.0, simulated: true}
