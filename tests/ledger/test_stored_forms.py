"""What the rules hold as kinds is stored as every release has stored it."""

from onward.core.attempts import Attempt, AttemptNumber, Kind
from onward.ledger.stored_forms import STEP, attempt_from, attempt_row, step_from, step_row
from onward.rules.records import Doubt, StepRecord
from onward.rules.transitions import StepStatus


def test_a_verify_is_stored_as_a_negative_number():
    attempt = Attempt("x", "a", AttemptNumber(Kind.VERIFY, 2), "mark", "keeper")
    assert attempt_row(attempt) == ("x", "a", -2, "mark", "keeper")
    assert attempt_from(attempt_row(attempt)) == attempt


def test_a_doubt_is_stored_as_an_array():
    step = StepRecord("a", doubt=Doubt(StepStatus.FAILED, 5.0, "key", 0))
    stored = dict(zip(STEP.names, step_row(step), strict=True))
    assert stored["doubt"] == '["FAILED", 5.0, "key", 0, null, 0, false, false, false, false]'
    assert step_from(step_row(step)) == step


def test_a_lack_of_output_is_stored_as_its_sentence():
    read = step_from(step_row(StepRecord("a", lacks_output=True)))
    assert read.lacks_output
    assert read.message == (
        "its verify gave no output; if a later step needs one, resolve it with that"
    )


def test_an_earlier_effect_is_stored_as_its_sentence_for_as_long_as_it_lasts():
    read = step_from(step_row(StepRecord("a", key_is_spent=True, owes_undo=True)))
    assert read.key_is_spent and read.owes_undo
    assert read.message == (
        "it had completed before it was due again, and that effect has not been undone"
    )
    read.key_is_spent = read.owes_undo = False
    assert step_from(step_row(read)) == StepRecord("a")
