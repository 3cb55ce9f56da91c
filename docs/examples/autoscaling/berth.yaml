# Berth's configuration: jobs make their pods even while the cluster is too small for them.
gangs: {autoscaling: true}
