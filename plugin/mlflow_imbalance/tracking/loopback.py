"""Where the UI of a store without a server is started. Light enough for `--help` to import."""

UI_HOST, UI_PORT = "127.0.0.1", 5000
