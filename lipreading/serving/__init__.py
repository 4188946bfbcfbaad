"""The HTTP and WebSocket server of `lipreading serve`, and its web app."""
