package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
)

// maxCachedStatements limits the prepared statements that one connection retains.
const maxCachedStatements = 256

// driverConnection lists the methods of the driver's connection that database/sql uses.
type driverConnection interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// driverStatement lists the methods of the driver's statement that database/sql uses.
type driverStatement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// A cachingConnector opens connections that retain their prepared statements between transactions,
// because preparing a short query costs more than running it. sql.DB.Prepare cannot do this on
// first use: it needs a second connection while the transaction holds the writer's only one.
type cachingConnector struct{ driver.Connector }

func (c cachingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	connection, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &cachingConnection{connection.(driverConnection), map[string]driverStatement{}}, nil
}

// A cachingConnection needs no lock, because database/sql serializes the calls on a connection.
type cachingConnection struct {
	driverConnection
	statementsByQuery map[string]driverStatement
}

func (c *cachingConnection) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if c.statementsByQuery[query] == nil {
		statement, err := c.driverConnection.PrepareContext(ctx, query)
		if err != nil || len(c.statementsByQuery) == maxCachedStatements {
			return statement, err
		}
		c.statementsByQuery[query] = statement.(driverStatement)
	}
	return &cachedStatement{c.statementsByQuery[query]}, nil
}

// Close finalizes the cached statements first, since SQLite keeps the file open while any remains.
func (c *cachingConnection) Close() (err error) {
	for _, statement := range c.statementsByQuery {
		err = errors.Join(err, statement.Close())
	}
	return errors.Join(err, c.driverConnection.Close())
}

// A cachedStatement stays prepared until its connection closes. The driver resets it after each use.
type cachedStatement struct{ driverStatement }

func (*cachedStatement) Close() error { return nil }
