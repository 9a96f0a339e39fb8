package sqlite

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestStatementCache_IsBoundedAndIsReleasedOnClose(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	pools := must.Get(openConnectionPools(path, ""))
	must.Get(pools.writerPool.ExecContext(t.Context(), "CREATE TABLE numbers (number); INSERT INTO numbers VALUES (0)"))
	for argument := range 2 {
		for constant := range maxCachedStatements + 10 {
			var sum int
			must.NoError(t, runTransaction(t.Context(), pools.writerPool, func(t *transaction) error {
				return t.scanRow(fmt.Sprintf("SELECT number + ? + %d FROM numbers", constant), []any{argument}, &sum)
			}))
			if sum != argument+constant {
				t.Fatalf("the sum of %d and %d is %d", argument, constant, sum)
			}
		}
	}
	connection := must.Get(pools.writerPool.Conn(t.Context()))
	must.NoError(t, connection.Raw(func(raw any) error {
		if count := len(raw.(*cachingConnection).statementsByQuery); count != maxCachedStatements {
			t.Errorf("%d statements are cached, expected %d", count, maxCachedStatements)
		}
		return nil
	}))
	must.NoError(t, connection.Close())
	must.NoError(t, pools.close())
	if _, err := os.Stat(path + "-wal"); err == nil {
		t.Error("the write-ahead log remains after close, so a statement keeps the file open")
	}
}
