title: Defect intervals on receiver tubes
about: |
  "Intelligent localization of cross-sectional structural damage in molten salt receiver tubes using mel spectrograms and TSA-optimized 2D-CNN". Its 100 measured signals are not available, so its figures are context and no like-for-like comparison.
  Models are scored by five-fold cross-validation. A test fold never reaches the GAN, the training or the search. The paper's GAN appears to have seen its test signals.
  The paper does not count intervals that are listed but not there. "Extra per case" does.

setup:
  specimen: {shape: tube, material: inconel-625, outer_diameter_mm: 40, wall_mm: 2}
  sensors_mm: {"1": [0]}
  paths: [["1", "1"]]
  excitation: {frequency_khz: 128, cycles: 5}
  sampling: {step_us: 0.4, samples: 5760}  # The paper gives no rate. This one fits its 45 frames.

shared:
  - &folds {folds: 5}
  - &gan {kind: gan, cases: 3000, seed: 1001}
  - &simulated {kind: tube, cases: 15000, seed: 1000, settings: {any_length: true}}
  - &hits [hit30_pct, hit50_pct, hit70_pct, edge_mae_samples, extra_per_case, false_alarm_pct]
  - &five {seeds: 5}

sets:
  tubes: {kind: tube, cases: 100, seed: 100, settings: {length_mm: [2000, 3000]}}
own_set: tubes

models:
  dense: {method: dense-cnn, <<: *folds}
  tuned: {method: mel-cnn, tuned: true, <<: *folds}
  mel: {method: mel-cnn, <<: *folds}
  cascade: {method: mel-cnn, recipe: {architecture: {coarse: {}}}, <<: *folds}
  line: {method: 1d-cnn, <<: *folds}
  gaf: {method: gaf-cnn, <<: *folds}
  wvd: {method: wvd-cnn, <<: *folds}
  vectors: {method: svr, <<: *folds}
  labelled-only: {method: mel-cnn, recipe: {data: [], labelled_repeats: 40}, <<: *folds}
  gan-only: {method: mel-cnn, recipe: {data: [*gan], labelled_repeats: 0, training: {validation_share: 0.2}}, <<: *folds}
  mel-both: {method: mel-cnn, recipe: {data: [*simulated, *gan], labelled_repeats: 10}, <<: *folds}

sections:
  - title: The signals
    text: Figures 4 and 5, and what the default method makes of these traces with no training.
    figures: [hit30_pct, hit50_pct, hit70_pct, mae_samples, start_error_mm, length_error_mm, extra_per_case, false_alarm_pct]
    pictures: [segments, transforms]
    trials:
      - {label: echo, set: tubes, method: echo}

  - title: Models
    text: Tables 6 and 7. Errors are in samples, and count every pair of a true and a listed interval, as the paper's do.
    figures: [hit30_pct, hit50_pct, hit70_pct, edge_mae_samples, rmse_samples, r2, extra_per_case, cpu_ms]
    pictures: [bars, scores]
    trials:
      - {label: echo, set: tubes, method: echo}
      - {label: dense-cnn, set: tubes, method: dense}
      - label: mel-cnn, tuned
        set: tubes
        method: tuned
        paper: {hit30_pct: 89.21, hit50_pct: 80.51, hit70_pct: 59.83, edge_mae_samples: 75.11, rmse_samples: 180.43, r2: 0.9, cpu_ms: 0.26 (GPU)}
      - label: mel-cnn
        set: tubes
        method: mel
        paper: {hit30_pct: 86.36, hit50_pct: 76.53, hit70_pct: 55.77, edge_mae_samples: 97.61, rmse_samples: 212.52, r2: 0.92, cpu_ms: 0.24 (GPU)}
      - {label: mel-cnn after 1d-cnn, set: tubes, method: cascade}
      - label: 1d-cnn
        set: tubes
        method: line
        paper: {hit30_pct: 83.71, hit50_pct: 68.3, hit70_pct: 41.97, edge_mae_samples: 121.32, rmse_samples: 128.38, r2: 0.86, cpu_ms: 0.35 (GPU)}
      - label: gaf-cnn
        set: tubes
        method: gaf
        paper: {hit30_pct: 62.49, hit50_pct: 46.56, hit70_pct: 24.33, edge_mae_samples: 271.45, rmse_samples: 536.63, r2: 0.49, cpu_ms: 0.15 (GPU)}
      - label: wvd-cnn
        set: tubes
        method: wvd
        paper: {hit30_pct: 77.0, hit50_pct: 59.7, hit70_pct: 33.2, edge_mae_samples: 158.67, rmse_samples: 299.09, r2: 0.78, cpu_ms: 0.16 (GPU)}
      - {label: svr, set: tubes, method: vectors, paper: {hit70_pct: 40.83, edge_mae_samples: 102.58, r2: 0.86, cpu_ms: 1.4}}
      - {label: cwt, set: tubes, method: cwt, paper: {hit70_pct: 37.22, edge_mae_samples: 139.63, r2: 0.72, cpu_ms: 0.39}}

  - title: With and without the GAN
    text: What each model learnt from. "Labelled" are the four folds that are not being judged, and they alone train the GAN.
    figures: *hits
    pictures: [bars]
    trials:
      - {label: "mel-cnn: labelled", set: tubes, method: labelled-only}
      - {label: "mel-cnn: GAN", set: tubes, method: gan-only}
      - {label: "mel-cnn: simulator, labelled", set: tubes, method: mel}
      - {label: "mel-cnn: simulator, labelled, GAN", set: tubes, method: mel-both}

profiles:
  paper:
    models:
      {dense: *five, tuned: *five, mel: *five, cascade: *five, line: *five, gaf: *five, wvd: *five, vectors: *five,
       labelled-only: *five, gan-only: *five, mel-both: *five}
