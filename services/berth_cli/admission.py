"""The webhook's rules joined to the watcher's readers, for `berth run webhook` and `berth check`."""

import msgspec

from berth_devices import FAMILIES
from berth_watcher.manifests import PodManifest
from berth_watcher.pod_fields import convert_pod
from berth_watcher.pods import pod_view, read_pod
from berth_webhook.admission import Admission

ADMISSION = Admission(
    FAMILIES,
    view=lambda pod: pod_view(msgspec.convert(pod, PodManifest)),
    read=lambda pod, config: read_pod(convert_pod(pod), config, FAMILIES),
)
