# vggd-lite on KITTI's one forward camera. docs/results.md has its scores.
method: vggd-lite
max_num_iterations: 2000
pipeline.datamanager.resolution: [96, 320]
pipeline.model.network.backbone.zoom: 2
pipeline.model.loss.lpips: 0.03
pipeline.model.loss.sky: 0.002
