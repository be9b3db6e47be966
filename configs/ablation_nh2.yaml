# NH2: geometry features alone, into one convolution.
base: ablation_full.yaml
pipeline.model.network.neck.appearance_path: false
pipeline.model.network.decoder: direct
