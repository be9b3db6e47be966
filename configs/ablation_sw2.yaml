# SW2: Scale Warmup through the whole run.
base: ablation_full.yaml
pipeline.model.loss.scale_warmup: {steps: 10000, max_share: 1}
