"""The watcher turns the cluster into facts. It never decides."""
