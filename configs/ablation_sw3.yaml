# SW3: Scale Warmup through the first half.
base: ablation_full.yaml
pipeline.model.loss.scale_warmup: {steps: 5000, max_share: 0.5}
