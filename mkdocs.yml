site_name: mcbayes
theme:
  font: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Getting started: index.md
  - Migrating from emcee: from-emcee.md
  - Fitting a curve: fitting.md
  - Models:
      - Priors: priors.md
      - Likelihoods: likelihoods.md
      - Gaussian processes: gaussian-processes.md
      - Jeffreys priors: jeffreys.md
  - Inference:
      - The MCMC sampler: sampler.md
      - Hierarchical models: hierarchical.md
      - Gradients and JAX: gradients.md
      - Conjugate models: exact.md
      - Quadrature: quadrature.md
      - Slow forward models: slow-models.md
      - Parallel runs and checkpoints: long-runs.md
      - Catalogs: catalogs.md
      - Convergence diagnostics: convergence.md
  - Results:
      - Estimates and credible intervals: estimates.md
      - Derived quantities and vectors: derived.md
      - Plots: plots.md
      - Saving, exporting and importing: files.md
      - GetDist, cobaya and other samplers: exchange.md
  - Checks:
      - Model checking: checking.md
      - Comparing two posteriors: compare.md
      - Model comparison: ranking.md
      - Reweighting and prior sensitivity: reweighting.md
  - Reference:
      - Benchmarks: benchmarks.md
      - Timings: timings.md
      - Limits and non-goals: limits.md
      - API: api.md
      - Architecture: architecture.md
