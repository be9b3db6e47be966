# The bundled model, fine-tuned on KITTI's one forward camera. docs/results.md has its scores.
# Three drives are few, so the run is short, on large batches. Depth follows LiDAR far more than the photos,
# in which cars move. The model already knows the sky, and above this LiDAR's top beam the pull on it takes trees too.
method: vggd-lite
load_model: bundled
max_num_iterations: 50
training.bins_per_step: 8
training.rate: 4.0e-4
training.final_rate: 2.0e-6
pipeline.datamanager.resolution: [96, 320]
pipeline.model.loss.lpips: 0
pipeline.model.loss.sky: 0
pipeline.model.loss.depth: 0.01
pipeline.model.loss.scale_warmup.weight: 0.3
pipeline.model.loss.volume_color: 0
pipeline.model.loss.volume_depth: 0
