package daemon

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

func TestATaskThatPanicsIsStartedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings []string
		runs := 0
		began := time.Now()
		supervise(t.Context(), "collecting images", func(reason, _ string) { warnings = append(warnings, reason) }, zap.NewNop(), func(context.Context) {
			runs++
			if runs < 3 {
				panic("a bug")
			}
		})
		if runs != 3 || time.Since(began) != 2*time.Minute || !slices.Equal(warnings, []string{"InternalError", "InternalError"}) {
			t.Errorf("%d runs in %v, with the warnings %q", runs, time.Since(began), warnings)
		}
	})
}
