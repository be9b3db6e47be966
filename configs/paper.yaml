# The paper's run. It needs Metric3D-v2 labels: Omni-Scene's release, or `vggd label metric3d`.
method: vggd
pipeline.datamanager.depth_reference: metric3d
