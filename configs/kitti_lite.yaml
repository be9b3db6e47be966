# The bundled model, fine-tuned on KITTI's one forward camera. docs/results.md has its scores.
method: vggd-lite
load_model: bundled
max_num_iterations: 300
training.rate: 4.0e-4
training.final_rate: 2.0e-6
training.warmup_steps: 20
pipeline.datamanager.resolution: [96, 320]
pipeline.model.loss.lpips: 0
pipeline.model.loss.sky: 0.002
