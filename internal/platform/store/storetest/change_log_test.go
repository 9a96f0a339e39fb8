package storetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var errStopFollowing = errors.New("enough")

func getHeadPosition(t *testing.T, db store.Store) store.ChangePosition {
	t.Helper()
	position, err := db.GetHeadPosition(t.Context())
	must.NoError(t, err)
	return position
}

// followChangesWhile follows the test collection from the position from, until shouldContinue
// returns false.
func followChangesWhile(t *testing.T, db store.Store, from store.ChangePosition, shouldContinue func([]store.Record, store.ChangePosition) bool) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return db.FollowChanges(ctx, from, []string{"things", "unused"}, func(changes []store.Record, next store.ChangePosition) error {
		if !shouldContinue(changes, next) {
			return errStopFollowing
		}
		return nil
	})
}

// collectChanges follows the test collection until it has received at least minCount changes.
func collectChanges(t *testing.T, db store.Store, from store.ChangePosition, minCount int) (all []store.Record, last store.ChangePosition) {
	t.Helper()
	must.ErrorIs(t, followChangesWhile(t, db, from, func(changes []store.Record, next store.ChangePosition) bool {
		all, last = append(all, changes...), next
		return len(all) < minCount
	}), errStopFollowing)
	return all, last
}

func TestFollowChanges_DeliversLaterChangesInOrder(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		commitRecords(t, db, newTestRecord("before", 0, `{}`))
		from := getHeadPosition(t, db)
		commitRecords(t, db, newTestRecord("a", 0, `{"n":1}`, store.BuildIndexKey("k")))
		commitRecords(t, db, store.Record{Collection: "things2", ID: "a", Body: []byte(`{}`)}, newTestRecord("never", 0, ""))
		commitRecords(t, db, newTestRecord("a", 1, `{"$n":2}`))
		commitRecords(t, db, newTestRecord("a", 2, ""))
		got, from := collectChanges(t, db, from, 3)
		must.Equal(t, got, []store.Record{newTestRecord("a", 1, `{"n":1}`, store.BuildIndexKey("k")), newTestRecord("a", 2, `{"$n":2}`), newTestRecord("a", 0, "")})

		commitRecords(t, db, newTestRecord("b", 0, `{}`))
		got, _ = collectChanges(t, db, from, 1)
		must.Equal(t, got, []store.Record{newTestRecord("b", 1, `{}`)})
	})
}

func TestFollowChanges_NeverSplitsCommit(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		const size, commits = 600, 3 // on both back ends, a batch then ends inside a commit
		from := getHeadPosition(t, db)
		for version := range int64(commits) {
			commitRecords(t, db, newTestRecords(size, version)...)
		}
		for seen := 0; seen < size*commits; {
			var got []store.Record
			got, from = collectChanges(t, db, from, 1)
			must.Equal(t, len(got)%size, 0)
			must.Equal(t, got[0].Version, int64(seen/size+1))
			seen += len(got)
		}
	})
}

func TestFollowChanges_IdlePositionMissesNoChange(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		var idle store.ChangePosition
		expected := []store.Record{newTestRecord("a", 1, `{}`)}
		must.ErrorIs(t, followChangesWhile(t, db, getHeadPosition(t, db), func(changes []store.Record, next store.ChangePosition) bool {
			if len(changes) > 0 {
				must.Equal(t, changes, expected)
			} else if idle == "" {
				idle = next
				commitRecords(t, db, newTestRecord("a", 0, `{}`))
			}
			return len(changes) == 0
		}), errStopFollowing)
		got, _ := collectChanges(t, db, idle, 1)
		must.Equal(t, got, expected)
	})
}

func TestFollowChanges_StopsOnCancellation(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		from := getHeadPosition(t, db)
		commitRecords(t, db, newTestRecord("a", 0, `{}`))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		must.ErrorIs(t, db.FollowChanges(ctx, from, []string{"things"}, func([]store.Record, store.ChangePosition) error {
			cancel()
			return nil
		}), context.Canceled)
	})
}

func TestFollowChanges_InvalidPositionIsLost(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		for _, from := range []store.ChangePosition{"", "nonsense", "99999"} {
			must.ErrorIs(t, followChangesWhile(t, db, from, func([]store.Record, store.ChangePosition) bool { return false }), store.ErrPositionLost)
		}
	})
}
