# NH3: both paths' features, into one convolution.
base: ablation_full.yaml
pipeline.model.network.decoder: direct
