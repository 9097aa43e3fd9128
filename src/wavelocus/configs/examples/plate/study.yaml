# Five piezo discs on an aluminium plate, before and after a hole was made in it. The recordings are simulated.
# To inspect a plate of your own, change the values below and name your files. Lengths are in millimetres.

specimen:
  shape: plate
  material: aluminium  # or {youngs_modulus_gpa, poisson_ratio, density_kg_m3}; leave it out for a laminate
  thickness_mm: 3
  x_mm: [0, 300]  # the free edges; leave out those that are out of range
  y_mm: [0, 500]

sensors_mm:  # name: [x, y]
  1: [268, 280]
  2: [33, 378]
  3: [131, 378]
  4: [150, 128]
  5: [199, 258]

excitation: {frequency_khz: 250, cycles: 5}

# `wavelocus show FILE` lists the columns of a file, and prints the lines to paste here.
baseline:
  - {path: [1, 2], file: baseline/1-2.csv, column: 3, drive: 2}
  - {path: [1, 3], file: baseline/1-3.csv, column: 3, drive: 2}
  - {path: [2, 3], file: baseline/2-3.csv, column: 3, drive: 2}
  - {path: [4, 1], file: baseline/4-1.csv, column: 3, drive: 2}
  - {path: [4, 2], file: baseline/4-2.csv, column: 3, drive: 2}
  - {path: [4, 5], file: baseline/4-5.csv, column: 3, drive: 2}
recordings:
  - {path: [1, 2], file: damaged/1-2.csv, column: 3, drive: 2}
  - {path: [1, 3], file: damaged/1-3.csv, column: 3, drive: 2}
  - {path: [2, 3], file: damaged/2-3.csv, column: 3, drive: 2}
  - {path: [4, 1], file: damaged/4-1.csv, column: 3, drive: 2}
  - {path: [4, 2], file: damaged/4-2.csv, column: 3, drive: 2}
  - {path: [4, 5], file: damaged/4-5.csv, column: 3, drive: 2}
