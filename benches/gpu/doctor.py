"""Each tuned kernel against its reference, on the device."""

from gpu.report import Report
from gpu.session import Session


def run(session: Session, report: Report) -> None:
    with report.job("doctor") as figures:
        figures["table"] = session.run(session.engine("doctor")).splitlines()
