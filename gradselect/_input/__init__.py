"""From arrays, frames, files and streams to checked rows."""
