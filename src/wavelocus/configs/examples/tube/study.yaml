# Four receiver tubes, each with one ring clamped at its end. Three have flaws. The recordings are simulated.
# To inspect tubes of your own, change the values below and name your files. Lengths are in millimetres.

specimen:
  shape: tube
  material: inconel-625  # or {youngs_modulus_gpa, poisson_ratio, density_kg_m3}
  outer_diameter_mm: 40
  wall_mm: 2
  # length_mm: 2500  # gives the true speed and marks the end echo; here each case has its own, in the file
  # features:  # known reflectors, which are not reported as defects
  #   - {kind: weld, at_mm: 1200}

# sensors_mm: {1: 1000, 2: 1250}  # name: distance along the tube; by default one ring at 0 that sends and receives

excitation: {frequency_khz: 128, cycles: 5}

# `wavelocus show FILE` lists what a file holds. A folder of oscilloscope files needs one entry:
# recordings: [{path: [1, 1], file: "traces/{case}.csv", column: 2}]
recordings: cases.nc
# baseline: sound.nc  # optional: the same tube when it was sound
