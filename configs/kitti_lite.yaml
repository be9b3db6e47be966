# vggd-lite on KITTI's one forward camera. docs/results.md has its scores.
method: vggd-lite
max_num_iterations: 3000
pipeline.datamanager.resolution: [96, 320]
