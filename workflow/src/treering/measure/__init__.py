"""Live measurement: planning launches, running them and checking what they printed."""
