package sqlite

import (
	"context"
	"database/sql"
)

// transaction wraps a sql.Tx and caches its prepared statements, so that each is prepared once.
type transaction struct {
	ctx                       context.Context
	tx                        *sql.Tx
	preparedStatementsByQuery map[string]*sql.Stmt
}

func (s *Store) runWriteTransaction(ctx context.Context, operation func(*transaction) error) error {
	return runTransaction(ctx, s.writerPool, operation)
}

// runReadTransaction runs operation in a read-only transaction, which sees one consistent snapshot.
func (s *Store) runReadTransaction(ctx context.Context, operation func(*transaction) error) error {
	return runTransaction(ctx, s.readerPool, operation)
}

func runTransaction(ctx context.Context, db *sql.DB, operation func(*transaction) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has nothing to add to the first error
	// Cancelling ctx rolls the transaction back, which fails the next statement. Passing ctx to
	// each statement too would cost one goroutine per statement.
	err = operation(&transaction{ctx: context.WithoutCancel(ctx), tx: tx, preparedStatementsByQuery: map[string]*sql.Stmt{}})
	if err == nil {
		err = tx.Commit()
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (t *transaction) prepareStatement(query string) (statement *sql.Stmt, err error) {
	statement = t.preparedStatementsByQuery[query]
	if statement == nil {
		statement, err = t.tx.PrepareContext(t.ctx, query)
		t.preparedStatementsByQuery[query] = statement
	}
	return statement, err
}

// execAndCountRows runs a statement and returns how many rows it changed.
func (t *transaction) execAndCountRows(query string, args ...any) (int64, error) {
	statement, err := t.prepareStatement(query)
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(t.ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (t *transaction) execStatement(query string, args ...any) error {
	_, err := t.execAndCountRows(query, args...)
	return err
}

// scanRow scans the first row of query into destinations, or returns sql.ErrNoRows.
func (t *transaction) scanRow(query string, args []any, destinations ...any) error {
	statement, err := t.prepareStatement(query)
	if err != nil {
		return err
	}
	return statement.QueryRowContext(t.ctx, args...).Scan(destinations...)
}

// forEachRow calls visit for each row of query, until visit returns false or an error.
func (t *transaction) forEachRow(query string, args []any, visit func(*sql.Rows) (more bool, err error)) error {
	statement, err := t.prepareStatement(query)
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(t.ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := visit(rows); err != nil || !more {
			return err
		}
	}
	return rows.Err()
}

// queryAll runs query and returns all its rows, each converted by decode.
func queryAll[T any](t *transaction, decode func(*sql.Rows) (T, error), query string, args ...any) (all []T, err error) {
	err = t.forEachRow(query, args, func(rows *sql.Rows) (bool, error) {
		item, err := decode(rows)
		all = append(all, item)
		return true, err
	})
	return all, err
}

// toSQLLimit converts limit, where 0 means no limit, to a SQLite LIMIT value, where -1 does.
func toSQLLimit(limit int) int {
	if limit <= 0 {
		return -1
	}
	return limit
}
