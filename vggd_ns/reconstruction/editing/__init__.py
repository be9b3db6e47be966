"""What an actor needs to look right in a new place: the road, the light, a shadow and its unseen side."""
