"""Enrols a student at an episode's first decision, and tells the decision path what its study says."""

from sqlalchemy import Connection, select

from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.config.cache import ConfigCache
from preceptor_service.enrolment.randomisation import Newcomer, enrol
from preceptor_service.enrolment.student_ids import spellings
from preceptor_service.episodes import log, timeline
from preceptor_service.episodes.entries import Entry
from preceptor_service.episodes.loading import Pending, StudyPlace
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.storage.database import Database
from preceptor_service.storage.schema import assignments


async def place_in_studies(
    database: Database, config: ConfigCache, logs: log.Logs, pending: Pending
) -> dict[EpisodeKey, StudyPlace]:
    """Return a place for each episode that is in a study, or that joins one with its pending decision."""
    studies = {key: name for key, rows in logs.items() if (name := timeline.study(rows))}
    places = dict.fromkeys(studies, StudyPlace())
    for tutor, study in config.studies.items():
        newcomers = {
            key: _newcomer(key, rows, pending[key], config.pseudonyms)
            for key, rows in logs.items()
            if key.tutor == tutor
            and not timeline.last_policy(rows)
            and any(entry.kind == "decision" for entry in pending[key])
        }
        if newcomers:
            conditions = await database.with_timeout(enrol, study.name, list(newcomers.values()), atomic=True)
            for key in newcomers:
                if condition := conditions.get(key.student):
                    studies[key] = study.name
                    places[key] = StudyPlace(study=study.name, version=study.conditions[condition])
    pretests = await database.with_timeout(_roster_pretests, studies) if studies else {}
    return places | {key: places[key]._replace(pretest=pretest) for key, pretest in pretests.items()}


def _roster_pretests(connection: Connection, studies: dict[EpisodeKey, str]) -> dict[EpisodeKey, float]:
    """Return the pretest, if any, that each episode's study has on record for its student."""
    query = select(assignments.c.study, assignments.c.student, assignments.c.pretest).where(
        assignments.c.study.in_(set(studies.values())),
        assignments.c.student.in_({key.student for key in studies}),
        assignments.c.pretest.is_not(None),
    )
    known = {(study, student): pretest for study, student, pretest in connection.execute(query)}
    return {key: known[study, key.student] for key, study in studies.items() if (study, key.student) in known}


def _newcomer(key: EpisodeKey, rows: list[log.Row], entries: list[Entry], pseudonyms: Pseudonyms) -> Newcomer:
    cohort, pretest = timeline.cohort(rows), timeline.reported_values(rows)[None].get("pretest")
    for entry in entries:
        cohort, pretest = entry.cohort or cohort, entry.detail.get("pretest", pretest)
    others = [pseudonyms.student(name) for name in spellings(entries[0].student_id)]
    return Newcomer(key.student, cohort, pretest, others)
