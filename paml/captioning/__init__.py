"""The work around the captioner: new models, running one, and a caption's noun phrases."""

BEAMS = 5
