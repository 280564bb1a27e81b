"""Stops an import whose features are in doubt, and works out the options that would settle them."""

from collections.abc import Iterator

from preceptor.core.errors import some
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.candidates import Candidates, by_reason, varies
from preceptor_training.importing.leakage import find_leak
from preceptor_training.importing.ordering import label_kind
from preceptor_training.importing.request import Ambiguous, Choices, Request
from preceptor_training.importing.roles import Roles
from preceptor_training.importing.screening import Screening, Severity

# In a file that is laid out in order of time, what stands after one of these was not known beforehand.
BOUNDARIES = ("action", "reward", "posttest")
AFTER: Choices = {"If each row's features were recorded after its action": {"state": "after"}}
BEFORE: Choices = {
    "If the features were known before the action, and the tutor chose by them": {"state": "before"}
}


class FeatureReview:
    """Decides, from the screening and the leakage test, whether the chosen features can be used."""

    def __init__(
        self, table: RawTable, roles: Roles, candidates: Candidates, dataset: Dataset, request: Request
    ) -> None:
        self.table, self.sources, self.candidates, self.request = table, roles.sources, candidates, request
        lagged, self.several_rows = request.state == "after", len(dataset) > len(dataset.episodes)
        self.can_lag = self.several_rows and not lagged
        self.screening = Screening(candidates.values, dataset, candidates.kept, lagged)
        self.found = self.screening.objections(candidates.chosen)
        self.refused = [
            column
            for column, objection in self.found.items()
            if objection.severity >= (Severity.CONCLUSIVE if column in candidates.named else Severity.STRONG)
        ]
        tested = [column for column in candidates.chosen if column not in candidates.kept and not lagged]
        self.leak = find_leak({column: candidates.values[column] for column in tested}, dataset)

    def check(self) -> None:
        """Raise `Ambiguous` if the features are in doubt, or if the user has yet to choose them."""
        request, leak = self.request, self.leak if self.leak and self.leak.gives_away else None
        accepted = (request.chooses_features or not self.candidates.chosen) and not self.refused
        if leak and request.state is None and (self.can_lag or accepted):
            raise Ambiguous(
                f"a row's features give away its own action {leak.describe()}. If they describe what "
                "followed it, a policy trained on them would look perfect and be useless.",
                AFTER | BEFORE if self.can_lag else BEFORE,
            )
        if accepted:
            return self._check_omitted()
        lines, choices = self._suggest()
        if leak and request.state is None:
            choices = {condition: options | {"state": "before"} for condition, options in choices.items()}
        if self.can_lag and any(objection.severity > Severity.WEAK for objection in self.found.values()):
            choices = AFTER | choices if leak else choices | AFTER
        raise Ambiguous("\n".join(lines), choices)

    def notes(self) -> Iterator[str]:
        """Yield the summary's lines on features that were accepted, though something speaks against them."""
        reasons = {column: objection.reason for column, objection in self.found.items()}
        yield from by_reason("Taken as known before the action, though it {}", reasons)
        if self.leak:
            yield (
                f"Features were taken as known before each action, and predict it well {self.leak.describe()}"
                f". If they were recorded after it, import again with {option('state', 'after')}."
            )
        # The data cannot tell a baseline covariate from a final outcome, so unlisted ones are reported.
        constant = [column for column in self.candidates.chosen if not varies(self.candidates.values[column])]
        unlisted = self.screening.fixed - {*self.candidates.named, *constant}
        traits = [column for column in self.candidates.chosen if column in unlisted]
        if traits and self.several_rows:
            advice = f"If one was known only afterwards, give it to {option('ignore')}."
            yield f"Fixed for each student: {', '.join(traits)}. {advice}"
        if constant:
            yield f"Features that do not vary, and so teach a policy nothing: {', '.join(constant)}"

    def _check_omitted(self) -> None:
        """Refuse to pass over a column that would show the action's effect to be confounding.

        Such a column is either a mediator, or proof that the probabilities are wrong. Once it is left out,
        nothing later can tell which.
        """
        chosen, values = list(self.candidates.chosen), self.candidates.values
        late = self._columns_after_action(
            [column for column in values if not label_kind(column, values[column])]
        )
        if omitted := self.screening.confounders(values.keys() - {*chosen, *self.candidates.ignored, *late}):
            after = {f"If {some(omitted)} came after the action": self.request.ignoring(*omitted)}
            wrong = self._wrong_probabilities(omitted, chosen)
            raise Ambiguous(
                f"the actions depend on {some(omitted)}, which the logged probabilities do not allow, and "
                "this accounts for the difference in reward between the actions.",
                # A column that is out of balance only in an interaction is unlikely to be a mediator.
                after | wrong if self.screening.objections(omitted) else wrong | after,
            )

    def _wrong_probabilities(self, columns: list[str], features: list[str]) -> Choices:
        """Offer to adjust for these columns, and to have the propensities estimated."""
        condition = f"If the tutor chose by {some(columns)}, so that the probabilities are wrong"
        options = {"probability": None, **self.request.ignoring(self.sources["probability"])}
        if self.request.tutor:
            return {f"{condition}, make sure that its definition lists them, and then": options}
        return {condition: options | {"features": [*features, *columns]}}

    def _suggest(self) -> tuple[list[str], Choices]:
        """Return the lines of a refusal, and the options that would get past it, the likeliest first."""
        candidates, request, found, refused = self.candidates, self.request, self.found, self.refused
        lines = [
            f"the data suggest that {some(refused)} came after the action, which would hide its effect."
            if request.chooses_features
            else f"say which columns of {self.table.source} were known before each decision, with "
            f"{option('features')}. An outcome among the features would hide the action's effect.",
            *(f"  {column} {found[column].reason}" for column in refused),
        ]
        rest = [column for column in candidates.chosen if column not in refused]
        listed = request.features is not None or request.tutor
        unsure = [column for column in rest if column not in candidates.kept and not listed]
        doubts = {column: "does not vary" for column in unsure if not varies(candidates.values[column])}
        late = self._columns_after_action([column for column in unsure if column not in doubts])
        doubts |= late | {column: found[column].reason for column in unsure if column in found}
        if doubts:
            lines.append(f"These are in doubt; list one in {option('features')} only if known beforehand:")
            lines += [f"  {column} {doubts[column]}" for column in rest if column in doubts]
        if not request.chooses_features:
            lines += by_reason("Left out ({})", candidates.left_out)

        likely = [column for column in rest if column not in doubts]
        choices: Choices = {"If these features were all known beforehand": {"features": likely}}
        either = [name for name in found if name in doubts and found[name].severity == Severity.AMBIGUOUS]
        if request.tutor:
            lines.append("Take such a column out of the tutor's features.")
            choices = {}
        elif either:
            both = [column for column in rest if column in likely or column in either]
            before = {f"If the tutor chose by {some(either)}": {"features": both}}
            after = {f"If {some(either)} came after the action": {"features": likely}}
            choices = after | before if set(either) <= set(late) else before | after
        if suspects := [column for column in refused if found[column].contradicts_probabilities]:
            premise = f", and {some(suspects)} came after the action"
            choices = {when + premise: how | request.ignoring(*suspects) for when, how in choices.items()}
            choices |= self._wrong_probabilities(suspects, likely)
        if refused:
            kept = {"keep": [*request.keep, *refused]}
            kept |= {} if request.chooses_features else {"features": likely}
            choices[f"Only if you are sure that {some(refused)} came before the action"] = kept
        return lines, choices

    def _columns_after_action(self, columns: list[str]) -> dict[str, str]:
        """Return the columns that stand after the first of the `BOUNDARIES` that has features before it."""
        position = self.table.columns.index
        for boundary in sorted(filter(None, map(self.sources.get, BOUNDARIES)), key=position):
            late = [column for column in columns if position(column) > position(boundary)]
            if len(late) < len(columns):
                return dict.fromkeys(late, f"stands after {boundary} in the file")
        return {}
