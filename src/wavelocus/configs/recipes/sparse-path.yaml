title: Sparse-path Lamb-wave imaging
about: |
  Li and You, "Reliability-aware physics-guided enhancement for sparse-path Lamb-wave defect imaging". Its data are not available, so its figures are context and no like-for-like comparison.
  SEM-100 is 100 simulated holes on the paper's plate, with its sensors, paths and path speeds (Eq. 25-28). The paper does not describe its scattering term, clutter or errors. Ours are drawn afresh for each case, and the level of clutter was set, before any training, so that the weighted image errs about as much as the paper's.
  The networks train on other seeds, and their checkpoints are chosen on a part of those. The paper chooses its checkpoint on SEM-100.

setup:
  specimen: {shape: plate, material: aluminium, thickness_mm: 3, x_mm: [0, 300], y_mm: [0, 500]}
  sensors_mm: {"1": [268, 280], "2": [33, 378], "3": [131, 378], "4": [150, 128], "5": [199, 258]}
  paths: [["1", "2"], ["1", "3"], ["2", "3"], ["4", "1"], ["4", "2"], ["4", "5"]]
  excitation: {frequency_khz: 250, cycles: 5}
  sampling: {step_us: 0.2, samples: 2800}  # The paper records 2 ms, but no echo comes after 560 µs.
  region: {step_mm: 2}
  wave:
    delay_us: 0
    path_speeds:
      - {path: ["1", "2"], speed_m_s: 2200}
      - {path: ["1", "3"], speed_m_s: 1600}
      - {path: ["2", "3"], speed_m_s: 3800}
      - {path: ["4", "1"], speed_m_s: 2600}
      - {path: ["4", "2"], speed_m_s: 2500}
      - {path: ["4", "5"], speed_m_s: 3000}

shared:
  - &sem-100 {kind: sem, cases: 100, seed: 100, settings: {preset: paper}}
  - &sem-500 {kind: sem, cases: 500, seed: 500, settings: {preset: paper}}
  - &published
    data: [*sem-500]
    specimens: 1
    architecture: &inputs {ellipses: false, scan: false}
    training: {epochs: 20, batch_size: 4, learning_rate: 0.004}
  - &figures [mean_error_mm, success_pct, median_error_mm]

sets:
  sem-100: *sem-100
  no-path-2-3: {<<: *sem-100, settings: {preset: paper, dead_paths: [2-3]}}
  30-db: {<<: *sem-100, settings: {preset: paper, snr_db: [30, 30]}}
  20-db: {<<: *sem-100, settings: {preset: paper, snr_db: [20, 20]}}
  five-paths: {<<: *sem-100, settings: {preset: paper, lost_paths: [0, 1]}}
  four-paths: {<<: *sem-100, settings: {preset: paper, lost_paths: [0, 0, 1]}}
  speed-low: {<<: *sem-100, settings: {preset: paper, speed_bias_pct: [-5, -5]}}
  speed-high: {<<: *sem-100, settings: {preset: paper, speed_bias_pct: [5, 5]}}

models:
  unet:
    method: unet
    recipe:
      data:
        - {kind: sem, cases: 1200, seed: 500, settings: {preset: paper, snr_db: [20, 45], lost_paths: [2, 1, 1]}}
        - {kind: sem, cases: 400, seed: 501, settings: {preset: paper, snr_db: [20, 45], speed_bias_pct: [-6, 6]}}
      specimens: 1
      architecture: {scan: false, speed_search_pct: 6}
      training: {epochs: 10, batch_size: 16}
  published: {method: unet, recipe: *published}
  unweighted: {method: unet, recipe: {<<: *published, architecture: {<<: *inputs, weighting: false}}}
  no-mie: {method: unet, recipe: {<<: *published, data: [{<<: *sem-500, settings: {preset: paper, mie: false}}]}}

profiles:
  paper:
    setup: {region: {step_mm: 1}}
    models:
      unet: {profile: quick}
      published: &as-published
        recipe:
          training: {epochs: 50, batch_size: 8, learning_rate: 0.001}
      unweighted: *as-published
      no-mie: *as-published

sections:
  - title: Methods (Figure 11)
    text: |
      The published U-Net is the paper's: the weighted image and the soft prior in, trained on SEM-500.
      The row unet is the method's quick profile. It also learns per-path images from the envelopes, and trains on more cases, some with noise, lost paths or a wrong speed.
    figures: [mean_error_mm, psnr_db, ssim, success_pct, side_lobe_ratio, median_error_mm]
    pictures: [bars]
    trials:
      - {label: RAPID, set: sem-100, method: rapid}
      - {label: ToF-DAS, set: sem-100, method: tof-das}
      - {label: E-DAS, set: sem-100, method: e-das}
      - {label: Uniform, set: sem-100, method: uniform}
      - {label: Weighted, set: sem-100, method: weighted, paper: {mean_error_mm: 19.0}}
      - {label: Published U-Net, set: sem-100, method: published, paper: {mean_error_mm: 4.8}}
      - {label: unet, set: sem-100, method: unet, paper: {mean_error_mm: 4.8}}

  - title: Before and after (Figure 10)
    figures: [mean_error_mm, half_maximum_area_mm2, side_lobe_ratio]
    pictures: [images, losses]
    trials:
      - {label: Weighted, set: sem-100, method: weighted, paper: {mean_error_mm: 19.0}}
      - {label: Published U-Net, set: sem-100, method: published, paper: {mean_error_mm: 4.8}}
      - {label: unet, set: sem-100, method: unet, paper: {mean_error_mm: 4.8}}

  - title: Ablations (Figure 12)
    text: |
      Each row takes one part from the published U-Net. The single paths are the paths' own images, with no network.
      Without the Mie term the network is trained on scatterers that send alike in all directions, and tried on SEM-100 as it is.
    figures: *figures
    pictures: [errors]
    trials:
      - {label: Published U-Net, set: sem-100, method: published, paper: {mean_error_mm: 4.8}}
      - {label: Most reliable path alone, set: sem-100, method: single-path}
      - {label: Path 4-5 alone, set: sem-100, method: single-path, options: {path: ["4", "5"]}}
      - {label: No Mie term, set: sem-100, method: no-mie, paper: {success_pct: 75}}
      - {label: No weighting, set: sem-100, method: unweighted}
      - {label: No path 2-3, set: no-path-2-3, method: published}
      - {label: unet, set: sem-100, method: unet}
      - {label: "unet, no path 2-3", set: no-path-2-3, method: unet}

  - title: Robustness of unet (section 4.7)
    text: |
      One model serves all rows, on SEM-100's holes. Noise is set against each trace's mean power. Lost paths are drawn afresh for each case.
      At +5 % the speeds used for imaging are 5 % above the echoes' true speeds.
    figures: *figures
    pictures: [bars]
    trials:
      - {label: Nominal, set: sem-100, method: unet, paper: {mean_error_mm: 4.8}}
      - {label: 30 dB, set: 30-db, method: unet, paper: {mean_error_mm: 5.1}}
      - {label: 20 dB, set: 20-db, method: unet, paper: {mean_error_mm: 6.3}}
      - {label: Five paths, set: five-paths, method: unet, paper: {mean_error_mm: 5.7}}
      - {label: Four paths, set: four-paths, method: unet, paper: {mean_error_mm: 9.1}}
      - {label: Speed −5 %, set: speed-low, method: unet, paper: {mean_error_mm: 5.5}}
      - {label: Speed +5 %, set: speed-high, method: unet, paper: {mean_error_mm: 8.6}}
