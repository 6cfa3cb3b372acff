package facade

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func TestOnlyArgumentErrorsMapToInvalid(t *testing.T) {
	const invalid, system, other, unknownCode = -2, -7, -8, -20
	for err, expected := range map[error]int32{
		errors.New("unlisted cause"):                                  other,
		AsArgumentError(errors.New("bad URL")):                        invalid,
		AsArgumentError(fmt.Errorf("bind: %w", syscall.EADDRINUSE)):   system,
		AsArgumentError(fmt.Errorf("join: %w", punch.ErrUnknownCode)): unknownCode,
	} {
		if actual := int32(CodeOf(err)); actual != expected {
			t.Errorf("CodeOf(%q) = %d; expected %d", err, actual, expected)
		}
	}
}

func TestSpentBudgetEventCarriesTheWait(t *testing.T) {
	const budgetSpent = -35
	e := NewEndedEvent(fmt.Errorf("list sessions: %w", &punch.BudgetError{RetryAfter: time.Hour}))
	if e.Error != budgetSpent || e.Value != 3_600_000 {
		t.Errorf("the event has error %d and value %d; expected %d and 3600000", e.Error, e.Value, budgetSpent)
	}
}
