# The bundled model, fine-tuned on KITTI's one forward camera. docs/results.md has its scores.
# Three drives are few, so the run is short and gentle, and LiDAR weighs less against the photos than in vggd-lite.
method: vggd-lite
load_model: bundled
max_num_iterations: 150
training.rate: 2.0e-4
training.final_rate: 2.0e-6
pipeline.datamanager.resolution: [96, 320]
pipeline.model.loss.lpips: 0
pipeline.model.loss.sky: 0.002
pipeline.model.loss.depth: 0.01
pipeline.model.loss.scale_warmup.weight: 0.01
pipeline.model.loss.volume_color: 0
pipeline.model.loss.volume_depth: 0
