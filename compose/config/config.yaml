# See docs/configuration.md. The watcher picks up a change within seconds.
schedulerNames: [berth]
