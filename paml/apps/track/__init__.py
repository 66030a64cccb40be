"""Follow the boxes of each phrase through a video, with an id for each object."""
