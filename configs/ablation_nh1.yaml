# NH1: geometry features alone, into the pixel and volume heads.
base: ablation_full.yaml
pipeline.model.network.neck.appearance_path: false
