"""The viewer on a saved drive: time, riding with the car, and edits to its actors."""
