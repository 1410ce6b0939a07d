theory: null
likelihood:
  gauss:
    type: []
    speed: -1
    stop_at_error: false
    version: null
    external: 'lambda a, b, phi, c: -0.5*((a-1)/0.5)**2 - b/(c-1) + 2*np.cos(phi)'
    input_params:
    - a
    - b
    - phi
    - c
    output_params: []
params:
  a:
    prior:
      dist: norm
      loc: 0
      scale: 1
    ref: 9
    proposal: 0.7
    latex: \alpha
  b:
    prior:
      min: 0
      max: 40
    ref: 2
    proposal: 2
    latex: b_\mathrm{eff}
  phi:
    prior:
      min: 0
      max: 6.283185307179586
    periodic: true
    ref: 1
    proposal: 1
    latex: \phi
  c:
    value: 3.0
  total:
    derived: 'lambda a, b, c: a + b + c'
    latex: \Sigma
sampler:
  mcmc:
    sampler_type: mcmc
    supports_periodic_params: true
    burn_in: 0
    max_tries: 40d
    covmat: null
    covmat_params: null
    proposal_scale: 2.4
    output_every: 60s
    learn_every: 40d
    temperature: 1
    learn_proposal: true
    learn_proposal_Rminus1_max: 2.0
    learn_proposal_Rminus1_max_early: 30.0
    learn_proposal_Rminus1_min: 0.0
    max_samples: 600
    Rminus1_stop: 1.0e-09
    Rminus1_cl_stop: 0.2
    Rminus1_cl_level: 0.95
    Rminus1_single_split: 4
    measure_speeds: true
    oversample_power: 0.4
    oversample_thin: false
    drag: false
    blocking:
    - - 1
      - - a
        - b
        - phi
    callback_function: null
    callback_every: null
    seed: 1
    check_every: null
    oversample: null
    drag_limits: null
    fallback_covmat_scale: 4
    version: 3.6.2
output: run
version: 3.6.2
