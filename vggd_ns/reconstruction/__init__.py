"""Inference: the network, the stages that make an RGB-D frame, and what is drawn from that."""
