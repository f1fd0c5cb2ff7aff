"""The agent's outputs, in the order in which they are run. Commands that only look load none."""

from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.log import LogOutput
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.daemon.outputs.recorder import RecorderOutput
from gpuwhy.daemon.publisher import OutputRow

# The agent adds the metrics and the web server, which the demo has too.
OUTPUTS = (
    OutputRow("log", LogOutput),
    OutputRow("notifications", NotificationOutput),
    OutputRow("recorder", RecorderOutput),
    OutputRow("incidents", IncidentOutput),
)
