title: Adaptive beamforming of Lamb waves with a CNN
about: |
  The experiments of "Adaptive Beamforming Damage Imaging of Lamb Wave Based on CNN": nine sensors in a row on 2 mm aluminium, of which the middle one sends five cycles at 200 kHz.
  The paper's data are a finite-element model and a laboratory plate, and neither is available. Ours are rays scattered by 5 mm holes, with noise and instrument errors, on a plate that no network was trained on. Each figure is a mean over repeated recordings.
  API and SNR follow MVDR's loading and the choice of background, which the paper does not give. Compare the methods with each other, and read them beside the position error.

setup:
  specimen: {shape: plate, material: aluminium, thickness_mm: 2}
  sensors_mm: {1: [-140, 50], 2: [-100, 50], 3: [-60, 50], 4: [-20, 50], 5: [0, 50], 6: [20, 50], 7: [60, 50], 8: [100, 50], 9: [140, 50]}
  paths: [[5, 1], [5, 2], [5, 3], [5, 4], [5, 6], [5, 7], [5, 8], [5, 9]]
  excitation: {frequency_khz: 200, cycles: 5}
  sampling: {step_us: 0.2, samples: 1250}
  region: {x_mm: [-100, 100], y_mm: [100, 200]}

shared:
  - &a0
    specimen: 1
    radius_wavelengths: [0.29, 0.29]
    second_mode: 0
    speed_error_pct: 0
    echo_error_db: 0
    echo_error_rad: 0
    gain_error_pct: 0
    trigger_error_cycles: 0
    snr_db: [80, 80]
  - &discs {specimen: 2, radius_wavelengths: [0.29, 0.29], second_mode: 0.9, disc_mm: 7}
  - &figures [api, snr_db, mean_error_mm, peak_error_mm, found_pct]

sets:
  a0-1: {kind: unimodal, cases: 4, seed: 101, settings: {<<: *a0, at_mm: [[[0, 150]]]}}
  a0-2: {kind: unimodal, cases: 4, seed: 102, settings: {<<: *a0, at_mm: [[[-20, 180]]]}}
  a0-3: {kind: unimodal, cases: 4, seed: 103, settings: {<<: *a0, at_mm: [[[20, 130]]]}}
  discs-1: {kind: unimodal, cases: 4, seed: 111, settings: {<<: *discs, at_mm: [[[0, 150]]]}}
  discs-2: {kind: unimodal, cases: 4, seed: 112, settings: {<<: *discs, at_mm: [[[-20, 180]]]}}
  discs-3: {kind: unimodal, cases: 4, seed: 113, settings: {<<: *discs, at_mm: [[[20, 130]]]}}
  a0-pair: {kind: unimodal, cases: 4, seed: 121, settings: {<<: *a0, at_mm: [[[-20, 180], [20, 130]]]}}
  discs-pair: {kind: unimodal, cases: 4, seed: 122, settings: {<<: *discs, at_mm: [[[-20, 180], [20, 130]]]}}

models:
  cnn: {method: cnn}
  fcnn: {method: fcnn}

sections:
  - title: One hole, A0 alone (Table 1)
    text: The paper's finite-element setting, with an ideal instrument.
    figures: *figures
    trials:
      - {label: "DAS at (0, 150)", set: a0-1, method: das, paper: {api: 36.5, snr_db: 19.58}}
      - {label: "MVDR at (0, 150)", set: a0-1, method: mvdr, paper: {api: 2.32, snr_db: 121.12}}
      - {label: "CNN at (0, 150)", set: a0-1, method: cnn, paper: {api: 4.16, snr_db: 95.62}}
      - {label: "DAS at (−20, 180)", set: a0-2, method: das, paper: {api: 38.26, snr_db: 21.41}}
      - {label: "MVDR at (−20, 180)", set: a0-2, method: mvdr, paper: {api: 2.62, snr_db: 120.28}}
      - {label: "CNN at (−20, 180)", set: a0-2, method: cnn, paper: {api: 4.68, snr_db: 89.08}}
      - {label: "DAS at (20, 130)", set: a0-3, method: das, paper: {api: 35.32, snr_db: 20.35}}
      - {label: "MVDR at (20, 130)", set: a0-3, method: mvdr, paper: {api: 2.26, snr_db: 119.53}}
      - {label: "CNN at (20, 130)", set: a0-3, method: cnn, paper: {api: 5.03, snr_db: 93.16}}

  - title: One hole, 7 mm discs (Table 2)
    text: The paper's laboratory setting. The discs send S0 as well, the speeds are not the nominal ones, and the instrument errs.
    figures: *figures
    trials:
      - {label: "DAS at (0, 150)", set: discs-1, method: das, paper: {api: 25.82, snr_db: 16.44}}
      - {label: "MVDR at (0, 150)", set: discs-1, method: mvdr, paper: {api: 4.13, snr_db: 82.32}}
      - {label: "CNN at (0, 150)", set: discs-1, method: cnn, paper: {api: 8.18, snr_db: 54.81}}
      - {label: "DAS at (−20, 180)", set: discs-2, method: das, paper: {api: 28.16, snr_db: 15.97}}
      - {label: "MVDR at (−20, 180)", set: discs-2, method: mvdr, paper: {api: 3.96, snr_db: 73.08}}
      - {label: "CNN at (−20, 180)", set: discs-2, method: cnn, paper: {api: 7.72, snr_db: 57.16}}
      - {label: "DAS at (20, 130)", set: discs-3, method: das, paper: {api: 26.36, snr_db: 15.85}}
      - {label: "MVDR at (20, 130)", set: discs-3, method: mvdr, paper: {api: 4.08, snr_db: 70.29}}
      - {label: "CNN at (20, 130)", set: discs-3, method: cnn, paper: {api: 7.69, snr_db: 55.38}}

  - title: Images and profiles (Figures 11, 12 and 16)
    text: The hole at (0, 150) mm, through the discs.
    figures: *figures
    pictures: [images, profiles, losses]
    trials:
      - {label: DAS, set: discs-1, method: das}
      - {label: MVDR, set: discs-1, method: mvdr}
      - {label: MVDR in sub-arrays of 4, set: discs-1, method: mvdr, options: {subarray: 4}}
      - {label: FCNN, set: discs-1, method: fcnn}
      - {label: CNN, set: discs-1, method: cnn}

  - title: Two holes, A0 alone (Figures 8 to 10)
    text: The holes are at (−20, 180) and (20, 130) mm. The paper gives pictures of two holes, but no figures.
    figures: [api, snr_db, found_pct, found_error_mm, extra_per_case]
    pictures: [images, profiles]
    trials:
      - {label: DAS, set: a0-pair, method: das}
      - {label: MVDR, set: a0-pair, method: mvdr}
      - {label: FCNN, set: a0-pair, method: fcnn}
      - {label: CNN, set: a0-pair, method: cnn}

  - title: Two holes, 7 mm discs (Figures 13 to 15)
    text: The holes are at (−20, 180) and (20, 130) mm. The paper gives pictures of two holes, but no figures.
    figures: [api, snr_db, found_pct, found_error_mm, extra_per_case]
    pictures: [images, profiles]
    trials:
      - {label: DAS, set: discs-pair, method: das}
      - {label: MVDR, set: discs-pair, method: mvdr}
      - {label: FCNN, set: discs-pair, method: fcnn}
      - {label: CNN, set: discs-pair, method: cnn}
