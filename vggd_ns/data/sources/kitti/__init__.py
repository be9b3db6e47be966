"""KITTI's raw and odometry layouts."""
