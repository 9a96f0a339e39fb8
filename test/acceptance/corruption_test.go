package acceptance

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// corruptStoredHeartRate changes one bit of each stored heart rate of 72 in the given hour.
func corruptStoredHeartRate(t *testing.T, backEnds sitetest.BackEnds, directory string, hour time.Time) {
	if backEnds.MongoURL != "" {
		for _, collection := range []string{"fresh_chunks", "merged_chunks"} {
			must.Get(openMongoDatabase(t, backEnds.MongoURL).Collection(collection).UpdateMany(t.Context(),
				bson.M{"columns.numbers": 72}, bson.M{"$set": bson.M{"columns.0.numbers.0": 72 ^ 64}}))
		}
		return
	}
	db := must.Get(sql.Open("sqlite", "file:"+filepath.Join(directory, "store.db")+"?_pragma=busy_timeout(10000)"))
	defer db.Close()
	// 80E101 is the stored varint of the value 72; the replacement flips one bit of it.
	const update = "SET arrays = unhex(replace(hex(arrays), '80E101', '80E111'))"
	must.Get(db.ExecContext(t.Context(), "UPDATE fresh_chunks "+update+" WHERE run IN (SELECT run FROM runs WHERE hour = ?)", hour.UnixMilli()))
	must.Get(db.ExecContext(t.Context(), "UPDATE merged_chunks "+update+" WHERE hour = ?", hour.UnixMilli()))
}

func TestStore_CorruptChunkIsReportedAndIntactChunksAreBackedUp(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, backEnds sitetest.BackEnds) {
		site := sitetest.Start(t, backEnds)
		damagedHour := time.Now().UTC().Truncate(time.Hour).Add(-3 * time.Hour)
		nextHour := damagedHour.Add(time.Hour)
		site.AddDevice("bed-1").Publish(sitetest.FormatHeartRatePayload(damagedHour, 72), sitetest.FormatHeartRatePayload(nextHour, 80))
		site.WaitForReadings("/devices/bed-1", 2)
		corruptStoredHeartRate(t, backEnds, site.DataDirectory, damagedHour)

		path := "/devices/bed-1/readings?to=" + nextHour.Format(time.RFC3339)
		must.Equal(t, site.CallAPIForErrorStatus(http.MethodGet, path, nil), http.StatusInternalServerError)
		err := site.Do(t.Context(), http.MethodGet, path, nil, nil)
		must.ErrorContains(t, err, `device "bed-1" in the hour from `+damagedHour.Format(time.RFC3339))
		must.Equal(t, len(sitetest.ListAll[vitals.View](site, "/devices/bed-1/readings?from="+nextHour.Format(time.RFC3339))), 1)
		must.Equal(t, site.FetchMetricValue("wardwire_history_damaged_hours_total"), 1)

		backupFile := filepath.Join(t.TempDir(), "site.backup")
		output := site.MustRunCommand("backup", backupFile, "--json")
		for _, expected := range []string{`"readings": 1`, `"damaged_count": 1`, `"device": "bed-1"`, damagedHour.Format("2006-01-02T15")} {
			if !strings.Contains(output, expected) {
				t.Errorf("the backup's output lacks %s: %s", expected, output)
			}
		}
		restoredDirectory := t.TempDir()
		site.MustRunCommand("restore", backupFile, "--data", restoredDirectory)
		restored := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = restoredDirectory })
		must.Equal(t, *restored.WaitForReadings("/devices/bed-1", 1)[0].ValuesByMeasure[vitals.HeartRate], 80)
	})
}

// startAndStopServer starts a server on dataDirectory, and stops the server as soon as it has
// started. It returns the startup error, or nil.
func startAndStopServer(t *testing.T, dataDirectory string, options app.Options) error {
	ctx, stop := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	defer stop()
	options.HTTP = "127.0.0.1:0"
	options.Roles = []string{"writer"}
	return app.Run(ctx, app.Config{Options: options, DataDirectory: dataDirectory, Log: testenv.NewLogger(t), OnStarted: func(app.StartupInfo) { stop() }})
}

func copyFormat1DataDirectory(t *testing.T) string {
	directory := t.TempDir()
	must.NoError(t, os.CopyFS(directory, os.DirFS(filepath.Join(storageFormat1SampleDirectory, "data"))))
	return directory
}

func TestServe_RefusesMissingOrEmptyStoreOrQueue(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"store.db", "queue.db"} {
		for _, size := range []int64{-1, 0, 1} {
			t.Run(fmt.Sprintf("%s with size %d", file, size), func(t *testing.T) {
				directory := copyFormat1DataDirectory(t)
				if size < 0 {
					must.NoError(t, os.Remove(filepath.Join(directory, file)))
				} else {
					must.NoError(t, os.Truncate(filepath.Join(directory, file), size))
				}
				for range 2 { // a failed start must not initialize the file for the next one
					must.ErrorContains(t, startAndStopServer(t, directory, app.Options{}), file)
				}
				err := startAndStopServer(t, directory, app.Options{RecreateQueue: true})
				must.Equal(t, err == nil, file == "queue.db")
			})
		}
	}
	t.Run("empty MongoDB database", func(t *testing.T) {
		directory := copyFormat1DataDirectory(t)
		must.NoError(t, os.Remove(filepath.Join(directory, "store.db")))
		backEnds := sitetest.NewServerBackEnds(t)
		must.ErrorContains(t, startAndStopServer(t, directory, app.Options{AMQP: []string{backEnds.AMQPURL}, Mongo: backEnds.MongoURL}), "lost that site's records")
	})
}
