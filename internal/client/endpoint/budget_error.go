package endpoint

import (
	"errors"
	"fmt"
	"time"
)

// ErrBudgetSpent is exported, and documented, by package punch.
var ErrBudgetSpent = errors.New("the server's traffic budget is spent")

// A BudgetError says that the server's traffic budget refuses a request, and until when.
type BudgetError struct {
	// Reason is the server's text, which says whose allowance is spent.
	Reason string
	// RetryAfter is the time from the refusal until the allowance returns. It does not depend on this machine's clock.
	RetryAfter time.Duration
}

// Error quotes the reason, and gives the wait in hours and minutes, rounded up.
func (e *BudgetError) Error() string {
	minutes := (e.RetryAfter + time.Minute - 1) / time.Minute
	return fmt.Sprintf("%v: %q; try again in %d h %d min", ErrBudgetSpent, e.Reason, minutes/60, minutes%60)
}

// Unwrap returns [ErrBudgetSpent].
func (e *BudgetError) Unwrap() error { return ErrBudgetSpent }
