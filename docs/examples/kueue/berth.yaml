# Berth's configuration: Kueue alone decides who gives way.
eviction: {preempt: false, reclaim: false}
