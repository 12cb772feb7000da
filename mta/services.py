"""The parts of a running mta that its servers and background jobs use."""

from dataclasses import dataclass

from ecluse.config import Config
from ecluse.db.connect import Pool
from mta.coordinator import Coordinator
from mta.directory import Directory
from mta.host import Host
from mta.intake.accept import Intake
from mta.intake.admission import Admission
from mta.intake.keys import Keys
from mta.replies.classify import Classifier
from mta.routing.resolver import Resolver
from mta.schedule.traffic import Traffic
from mta.status.board import Board


@dataclass(slots=True)
class Services:
    config: Config  # A reload replaces it, and the classifier.
    classifier: Classifier
    pool: Pool
    host: Host
    directory: Directory
    admission: Admission
    intake: Intake
    keys: Keys
    coordinator: Coordinator
    resolver: Resolver
    traffic: Traffic
    board: Board
