# Nine sensors in a row on an aluminium plate; the middle one sends. Of the four cases, three have 5 mm holes.
# The recordings are simulated. To inspect with an array of your own, change the values below and name your files.
# Lengths are in millimetres.

specimen:
  shape: plate  # or block, for bulk waves; y is then depth
  material: aluminium  # nominal: the direct waves correct the speeds
  thickness_mm: 2
  # x_mm: [-200, 200]  # the free edges, if their echoes fall within the record
  # y_mm: [0, 400]

sensors_mm:  # name: [x, y]
  1: [-140, 50]
  2: [-100, 50]
  3: [-60, 50]
  4: [-20, 50]
  5: [0, 50]
  6: [20, 50]
  7: [60, 50]
  8: [100, 50]
  9: [140, 50]

excitation: {frequency_khz: 200, cycles: 5}

region: {x_mm: [-100, 100], y_mm: [100, 200], step_mm: 1}

# options: {apodization: none, loading: 0.01, subarray: 4}  # the first is for das, the others for mvdr

# `wavelocus show FILE` lists what a file holds. A full-matrix capture in one array needs one entry:
# recordings: {file: capture.mat, variable: traces, dims: [time, path], paths: all-pairs}
recordings: cases.nc
baseline: baseline.nc  # optional: the same plate when it was sound
