"""ROS 1 and ROS 2 bags, and MCAP. Only `bags` is imported before one is opened."""
