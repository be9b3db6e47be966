# SW1: no Scale Warmup, and no street scale to start from.
base: ablation_full.yaml
pipeline.model.loss.scale_warmup.steps: 0
pipeline.model.network.neck.street_depth: 1
