"""The host check that needs root, which the service does not have: ACS."""

from dataclasses import asdict, replace

from gpuwhy.collectors.host.collector import HostCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.diagnosis.checks import host_checks
from gpuwhy.model.findings import SEVERITIES

_CODE = "acs_redirect"


def with_own_acs_check(examination: Examination, config: Config) -> Examination:
    """What the agent said, completed with the bridges that only this process can read."""
    last, report = examination.snapshots[-1], examination.report
    if last.host is None:
        return examination
    collector = HostCollector(config.host.procfs, config.host.sysfs, config.window)
    learnt = {
        bus: replace(theirs, acs_bridges=ours.acs_bridges, acs_unknown="")
        for bus, ours in collector.poll(Context(last)).readings["host"].slots.items()
        if (theirs := last.host.slots.get(bus))
        and theirs.acs_bridges is None
        and ours.acs_bridges is not None
    }
    if not learnt:
        return examination
    host = replace(last.host, slots={**last.host.slots, **learnt})
    snapshots = tuple(replace(snapshot, host=host) for snapshot in examination.snapshots)
    settings = replace(config.settings, disable=examination.settings.disable)
    ours = Pipeline(settings).step(snapshots[-1]).diagnosis.findings
    findings = [finding for finding in report["findings"] if finding["code"] != _CODE]
    findings += [finding_json(finding) for finding in ours if finding.code == _CODE]
    findings.sort(key=lambda finding: SEVERITIES.index(finding["severity"]))
    checks = [asdict(check) for check in host_checks(snapshots[-1])]
    report = report | {"findings": findings, "checks": checks}
    return replace(examination, report=report, snapshots=snapshots)
